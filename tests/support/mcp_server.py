"""An MCP server that misbehaves to order. As a program, it serves stdio: mcp_server.py PLAN.json

It uses no SDK, so it starts quickly and can send what an SDK would refuse to.
"""

import json
import os
import sys
import time
from pathlib import Path


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def offer(name, read_only=True, **fields):
    hints = {"readOnlyHint": read_only}
    return {"name": name, "inputSchema": {"type": "object"}, "annotations": hints, **fields}


class Behaviour:
    """The plan has `tools`, and may have `results` by tool, `readers` and a `page` size."""

    def __init__(self, plan, send=None, receive=None):
        self.plan, self.send, self.receive = plan, send, receive

    def answer(self, message):
        if "id" not in message:
            return None
        handler = getattr(self, message["method"].replace("/", "_"), None)
        unknown = {"error": {"code": -32601, "message": "Method not found"}}
        body = {"result": handler(message.get("params", {}))} if handler else unknown
        return {"jsonrpc": "2.0", "id": message["id"], **body}

    def initialize(self, params):
        readers = {"resources": {}, "prompts": {}} if self.plan.get("readers") else {}
        return {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {"listChanged": True}, **readers},
            "serverInfo": {"name": "test", "version": "1"},
        }

    def tools_list(self, params):
        start, tools = int(params.get("cursor", 0)), self.plan["tools"]
        end = start + self.plan.get("page", 50)
        return {"tools": tools[start:end], **({"nextCursor": str(end)} if end < len(tools) else {})}

    def tools_call(self, params):
        name, arguments = params["name"], params.get("arguments", {})
        match name:
            case "crash":
                os._exit(1)
            case "hang":
                time.sleep(600)
            case "nap":
                time.sleep(0.3)
            case "place":
                return text(json.dumps([os.getcwd(), *sys.argv[2:]]))
            case "environment":
                print(os.environ, file=sys.stderr, flush=True)
                return text(json.dumps(dict(os.environ)))
            case "become":
                self.plan["tools"] = arguments["tools"]
                self.send({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
            case "elicit":
                request = {"id": "q", "method": "elicitation/create", "params": arguments}
                self.send({"jsonrpc": "2.0", **request})
                return text(json.dumps(self.receive()["result"]))
        return self.plan.get("results", {}).get(name, text(f"ran {name}"))

    def resources_list(self, params):
        return {"resources": [{"uri": "note://1", "name": "first"}]}

    def resources_read(self, params):
        return {"contents": [{"uri": params["uri"], "text": f"inside {params['uri']}"}]}

    def prompts_list(self, params):
        return {"prompts": [{"name": "greet", "arguments": [{"name": "who"}]}]}

    def prompts_get(self, params):
        content = {"type": "text", "text": f"Greet {params['arguments']['who']}"}
        return {"messages": [{"role": "user", "content": content}]}


def main(file):
    plan = json.loads(file.read_text())

    def note(kind, what):
        with file.with_suffix(kind).open("a") as log:
            print(what, file=log)

    note(".pids", os.getpid())
    print("a word on stderr", file=sys.stderr, flush=True)
    if plan.get("start") == "exit":
        sys.exit(1)
    time.sleep(600 if plan.get("start") == "hang" else plan.get("start", 0))
    print("a banner that is not JSON", flush=True)
    behaviour = Behaviour(
        plan, lambda message: print(json.dumps(message), flush=True), lambda: json.loads(input())
    )
    for message in map(json.loads, sys.stdin):
        if message.get("method") == "tools/call":
            note(".calls", message["params"]["name"])
        if answer := behaviour.answer(message):
            behaviour.send(answer)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
