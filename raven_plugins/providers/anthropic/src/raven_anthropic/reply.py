"""Reads an answer in the Messages format, streamed or whole."""

import json
from collections import defaultdict
from typing import Literal

from raven_kernel import (
    Emit,
    Json,
    Model,
    ModelResponse,
    ReasoningDelta,
    TextDelta,
    Usage,
    parse_call,
)
from raven_wire import Part, Speech, Thought, message_of

FINISHES: dict[str, Literal["length", "refusal"]] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}
STREAMED_FIELDS = ("text", "thinking", "signature", "partial_json")


class _Block:
    def __init__(self, start: Json) -> None:
        self.start = start
        self.fragments: defaultdict[str, list[str]] = defaultdict(list)

    def joined(self, name: str) -> str:
        return "".join(self.fragments[name])

    def part(self, cut_off: bool) -> Part | None:
        match self.start["type"]:
            case "text":
                return Speech(self.joined("text"))
            case "thinking":
                streamed = {name: self.joined(name) for name in ("thinking", "signature")}
                return None if cut_off else Thought(self.start | streamed)
            case "redacted_thinking":
                return Thought(self.start)
            case "tool_use":
                arguments = self.joined("partial_json") or json.dumps(self.start.get("input"))
                call_id, name = self.start.get("id") or "", self.start.get("name") or ""
                return parse_call(call_id, name, arguments, cut_off=cut_off)
        return None


class Reader:
    def __init__(self, model: Model, emit: Emit) -> None:
        self._model = model
        self._emit = emit
        self._blocks: list[_Block] = []
        self._at: dict[int, _Block] = {}
        self._counts: dict[str, int] = {}
        self.finish: str | None = None

    async def take(self, event: Json, /) -> None:
        match event.get("type"):
            case "message_start":
                self._count(event["message"])
            case "content_block_start":
                self._at[event["index"]] = await self._begin(event["content_block"])
            case "content_block_delta":
                await self._extend(self._at[event["index"]], event["delta"])
            case "message_delta":
                self._count(event)
                self.finish = event["delta"].get("stop_reason") or self.finish
            case "message":
                for start in event["content"]:
                    await self._begin(start)
                self._count(event)
                self.finish = event.get("stop_reason") or "end_turn"

    async def finished(self, finish: str) -> ModelResponse:
        cut = self._blocks[-1] if self._blocks and finish in FINISHES else None
        parts = [part for block in self._blocks if (part := block.part(cut_off=block is cut))]
        reasoning = "".join(block.joined("thinking") for block in self._blocks)
        count = defaultdict(int, self._counts)
        read, written = count["cache_read_input_tokens"], count["cache_creation_input_tokens"]
        usage = Usage(count["input_tokens"] + read + written, count["output_tokens"], read, written)
        message = message_of(parts, reasoning, self._model)
        return ModelResponse(message, usage, FINISHES.get(finish) or "stop")

    async def _begin(self, start: Json) -> _Block:
        self._blocks.append(block := _Block(start))
        await self._extend(block, start)
        return block

    async def _extend(self, block: _Block, delta: Json) -> None:
        for name in filter(delta.get, STREAMED_FIELDS):
            block.fragments[name].append(delta[name])
        if text := delta.get("text"):
            await self._emit(TextDelta(text))
        if thought := delta.get("thinking"):
            await self._emit(ReasoningDelta(thought))

    def _count(self, holder: Json) -> None:
        """The counts are running totals, and a later event may leave some out."""
        usage = holder.get("usage") or {}
        self._counts |= {name: count for name, count in usage.items() if isinstance(count, int)}
