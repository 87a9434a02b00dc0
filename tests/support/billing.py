"""A Messages endpoint on loopback that bills by Anthropic's documented rules for prompt caching.

    def answer(body):  # the request's JSON
        return "Done." if results_in(body) else [tool_use("read_file", path="a.txt")]

    with BillingEndpoint(answer, window=16_000, now=clock.now) as endpoint:
        settings = {"model": "anthropic/claude-sonnet-4-6", "base_url": endpoint.root}
        ...
        endpoint.cost  # of all input, in the price of one uncached token
        endpoint.bills  # a Bill for each request that was answered
        endpoint.refusals  # why each of the others was not: too long, or malformed

`answer` returns text, or a list of texts and blocks. Pass the `now` of the clock that Raven runs on
and move that one, or pass none and call `endpoint.wait(seconds)`. `endpoint.requests` stays empty,
so that a long run does not hold every body.

The rules: a prefix is the tools, the system text and the messages, up to some block. An entry is
written only at a mark, and only for a prefix of the minimum length. Each of at most four marks
looks for an entry at 20 blocks, its own included. Use renews an entry. Anthropic's own API counts a
run of parallel calls as one block; here each counts, which is the harder rule.

Nothing here comes from Raven, not even the count of tokens.
"""

import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from hashlib import blake2b
from itertools import accumulate, count

from support.endpoint import Endpoint, events, whole

READ = 0.1
WRITE = {"5m": 1.25, "1h": 2.0}
LIFE = {"5m": 300, "1h": 3600}
MOST_MARKS = 4
LOOK_BACK = 20
IMAGE_TOKENS = 1500
FRAMING_TOKENS = 3
TOKEN = re.compile(r"[A-Za-z]{1,7}|\d{1,3}|[!-/:-@\[-`{-~]{1,2}|\n+|\S")


class Refused(Exception):
    pass


@dataclass(frozen=True)
class Bill:
    """`prefixes` has, for each block, a digest of all up to its end, and the tokens of all that."""

    time: float
    prefixes: tuple
    marks: tuple
    read: int
    written: dict

    @property
    def tokens(self):
        return self.prefixes[-1][1]

    @property
    def uncached(self):
        return self.tokens - self.read - sum(self.written.values())

    @property
    def cost(self):
        writing = sum(WRITE[ttl] * tokens for ttl, tokens in self.written.items())
        return self.uncached + READ * self.read + writing


@lru_cache(4096)
def count_tokens(text):
    """A short word, three digits or two signs are a token, and so is any other character."""
    return len(TOKEN.findall(text))


def tool_use(name, /, **arguments):
    return {"type": "tool_use", "name": name, "input": arguments}


def results_in(body):
    """The texts of the tool results in the request's last message."""
    last = _listed(body["messages"][-1]["content"])
    return [text_of(block) for block in last if block["type"] == "tool_result"]


def text_of(block):
    match block.get("type"):
        case "text" | "thinking" as kind:
            return block[kind]
        case "tool_result":
            return "".join(map(text_of, _listed(block["content"])))
        case "image":
            return ""
    return json.dumps(_unmarked(block), ensure_ascii=False)


class BillingEndpoint(Endpoint):
    def __init__(self, answer=lambda body: "Done.", *, window=200_000, minimum=1024, now=None):
        super().__init__()
        self.answer, self.window, self.minimum = answer, window, minimum
        self.bills, self.refusals = [], []
        self.always = self._serve
        self._now = now or (lambda: datetime(2030, 1, 1, tzinfo=UTC))
        self._waited = 0
        self._entries = {}
        self._ids = count(1)

    @property
    def cost(self):
        return sum(bill.cost for bill in self.bills)

    def wait(self, seconds):
        self._waited += seconds

    def _serve(self, request):
        self.requests.clear()
        body = request.body
        try:
            self.bills.append(bill := self._bill(body))
        except Refused as why:
            self.refusals.append(str(why))
            error = {"type": "invalid_request_error", "message": str(why)}
            return whole({"type": "error", "error": error}, 400)
        said = self.answer(body)
        return self._stream([said] if isinstance(said, str) else said, bill)

    def _bill(self, body):
        _check_pairs(body["messages"])
        blocks = list(_blocks(body))
        marks = _marks([block for _, block in blocks])
        ends = list(accumulate(_tokens(block) for _, block in blocks))
        if ends[-1] > self.window:
            raise Refused(f"prompt is too long: {ends[-1]} tokens > {self.window} maximum")
        running, digests = blake2b(body["model"].encode(), digest_size=8), []
        for place, block in blocks:
            running.update(json.dumps([place, _unmarked(block)]).encode())
            digests.append(running.digest())

        now = self._now().timestamp() + self._waited
        alive = {key: entry for key, entry in self._entries.items() if now <= entry[0]}
        sought = (at for mark in marks for at in range(max(mark - LOOK_BACK + 1, 0), mark + 1))
        hit = max((at for at in sought if digests[at] in alive), default=None)
        read = paid = 0 if hit is None else ends[hit]
        written = dict.fromkeys(WRITE, 0)
        used = {} if hit is None else {hit: alive[digests[hit]][1]}
        for at, ttl in marks.items():
            if ends[at] >= self.minimum:
                written[ttl] += max(ends[at] - paid, 0)
                paid = max(paid, ends[at])
                used[at] = alive[digests[at]][1] if digests[at] in alive else ttl
        self._entries = alive | {digests[at]: (now + LIFE[ttl], ttl) for at, ttl in used.items()}
        return Bill(now, tuple(zip(digests, ends, strict=True)), tuple(marks), read, written)

    def _stream(self, said, bill):
        blocks = [{"type": "text", "text": one} if isinstance(one, str) else one for one in said]
        usage = {
            "input_tokens": bill.uncached,
            "cache_read_input_tokens": bill.read,
            "cache_creation_input_tokens": sum(bill.written.values()),
            "cache_creation": {f"ephemeral_{k}_input_tokens": n for k, n in bill.written.items()},
            "output_tokens": 1,
        }
        message = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
        items = [{"type": "message_start", "message": {**message, "usage": usage}}]
        for index, block in enumerate(blocks):
            start, deltas = block, []
            if block["type"] == "text":
                start, deltas = {**block, "text": ""}, [{**block, "type": "text_delta"}]
            elif block["type"] == "tool_use":
                start = {"id": f"toolu_{next(self._ids):06}", **block, "input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
            items += [
                {"type": "content_block_start", "index": index, "content_block": start},
                *({"type": "content_block_delta", "index": index, "delta": one} for one in deltas),
                {"type": "content_block_stop", "index": index},
            ]
        calls = any(block["type"] == "tool_use" for block in blocks)
        end = {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use" if calls else "end_turn"},
            "usage": {"output_tokens": sum(map(_tokens, blocks))},
        }
        return events(*items, end, {"type": "message_stop"})


def _listed(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _unmarked(block):
    return {name: value for name, value in block.items() if name != "cache_control"}


def _blocks(body):
    yield from (("tools", tool) for tool in body.get("tools", ()))
    yield from (("system", block) for block in _listed(body.get("system", [])))
    settings = [body.get(name) for name in ("thinking", "tool_choice", "output_config")]
    for message in body["messages"]:
        yield from (([message["role"], settings], block) for block in _listed(message["content"]))


def _inner(block):
    return _listed(block["content"]) if block.get("type") == "tool_result" else []


def _tokens(block):
    images = sum(each.get("type") == "image" for each in (block, *_inner(block)))
    return FRAMING_TOKENS + IMAGE_TOKENS * images + count_tokens(text_of(block))


def _marks(blocks):
    marks = {}
    for at, block in enumerate(blocks):
        if any("cache_control" in each for each in _inner(block)):
            raise Refused("cache_control may not be specified within `tool_result.content`")
        if block.get("type") == "text" and not block["text"].strip():
            raise Refused("messages: text content blocks must contain non-whitespace text")
        if (mark := block.get("cache_control")) is None:
            continue
        if block.get("type") in ("thinking", "redacted_thinking"):
            raise Refused("thinking.cache_control: Extra inputs are not permitted")
        if mark.get("type") != "ephemeral" or (ttl := mark.get("ttl", "5m")) not in LIFE:
            raise Refused(f"cache_control: {mark} is not valid")
        if ttl == "1h" and "5m" in marks.values():
            raise Refused("a ttl='1h' cache_control block must not come after a ttl='5m' one")
        marks[at] = ttl
    if len(marks) > MOST_MARKS:
        raise Refused(
            f"A maximum of 4 blocks with cache_control may be provided. Found {len(marks)}."
        )
    return marks


def _check_pairs(messages):
    waiting = set()
    for message in [*messages, {"content": []}]:
        blocks = _listed(message["content"])
        if waiting != {each["tool_use_id"] for each in blocks if each["type"] == "tool_result"}:
            raise Refused("each `tool_use` must have its `tool_result` in the next message")
        waiting = {each["id"] for each in blocks if each["type"] == "tool_use"}
