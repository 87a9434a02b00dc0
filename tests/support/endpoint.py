"""A model endpoint on loopback that gives the answers a test has queued, byte for byte."""

import json
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Answer:
    body: bytes
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0


@dataclass
class Request:
    path: str
    headers: dict
    raw: bytes
    began: float
    arrived: float
    answered: float = 0

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def results(self):
        return [message["content"] for message in self.messages if message["role"] == "tool"]


def events(*items):
    """Server-sent events. An item with a `type` is named after it."""
    lines = []
    for item in items:
        name = f"event: {item['type']}\n" if isinstance(item, dict) and "type" in item else ""
        lines.append(f"{name}data: {item if isinstance(item, str) else json.dumps(item)}\n\n")
    return Answer("".join(lines).encode(), headers={"Content-Type": "text/event-stream"})


def whole(body, status=200, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return Answer(json.dumps(body).encode(), status, {"Content-Type": "application/json", **named})


def refusal(status, message="refused", **headers):
    return whole({"error": {"message": message}}, status, **headers)


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def part(name, arguments, id="call_1", index=0, **extra):
    """A tool call as it stands in a chunk."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    function = {"name": name, "arguments": text}
    return {"index": index, "id": id, "type": "function", "function": function, **extra}


def says(text, finish="stop", **delta):
    return events(chunk(content=text, **delta), chunk(finish), "[DONE]")


def calls(*parts, finish="tool_calls", **delta):
    chunks = [chunk(tool_calls=[each]) for each in parts]
    return events(chunk(role="assistant", **delta), *chunks, chunk(finish), "[DONE]")


def uses(name, /, **arguments):
    return calls(part(name, arguments))


def repeats_result(request):
    return says(request.results[-1])


class Endpoint(ThreadingHTTPServer):
    """An answer may be a function of the request. `always` answers once the queue is empty."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.root}/v1"
        self.queue = deque()
        self.always = refusal(400, "the test queued no answer for this request")
        self.pages = {}
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def will(self, *answers):
        self.queue.extend(answers)

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose in many tests."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_GET(self):
        self.give(self.server.pages.get(self.path, refusal(404)))

    def do_POST(self):
        began = time.perf_counter()
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        arrived = time.perf_counter()
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.requests.append(request := Request(self.path, headers, raw, began, arrived))
        answer = self.server.queue.popleft() if self.server.queue else self.server.always
        answer = answer(request) if callable(answer) else answer
        request.answered = time.perf_counter()
        self.give(answer)

    def give(self, answer):
        if answer.delay:
            time.sleep(answer.delay)
        self.send_response(answer.status)
        for name, value in {"Content-Length": len(answer.body), **answer.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(answer.body)

    def log_message(self, *args):
        pass
