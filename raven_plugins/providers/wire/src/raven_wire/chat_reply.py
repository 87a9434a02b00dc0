"""Reads an answer in the chat-completions format, streamed or whole."""

from collections.abc import AsyncGenerator
from typing import Any, Literal

from raven_kernel import (
    Emit,
    Json,
    Message,
    Model,
    ModelError,
    ModelResponse,
    ReasoningDelta,
    TextDelta,
    Usage,
    tr,
)
from raven_wire.chat_calls import Calls
from raven_wire.encoding import storable
from raven_wire.reply import read_reply
from raven_wire.think_tags import ThinkTags

FINISHES: dict[str, Literal["length", "refusal"]] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "refusal",
}
FAILED = ("error", "abort", "network_error", "insufficient_system_resource")


async def read_chat_reply(chunks: AsyncGenerator[Json], model: Model, emit: Emit) -> ModelResponse:
    return await read_reply(chunks, _Reader(model, emit))


class _Reader:
    def __init__(self, model: Model, emit: Emit) -> None:
        self._model = model
        self._emit = emit
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._tags = ThinkTags()
        self._calls = Calls()
        self._reasoning_in = "reasoning_content"
        self._fields: Json = {}
        self._usage = Usage()
        self.finish: str | None = None

    async def take(self, chunk: Json, /) -> None:
        if usage := chunk.get("usage"):
            self._usage = _usage(usage)
        for choice in (chunk.get("choices") or ())[:1]:
            whole = None if choice.get("delta") else choice.get("message")
            await self._take_delta(whole or choice.get("delta") or {}, whole=bool(whole))
            self.finish = choice.get("finish_reason") or self.finish or ("stop" if whole else None)

    async def _take_delta(self, delta: Json, whole: bool) -> None:
        present = [
            key for key in ("reasoning_content", "reasoning") if isinstance(delta.get(key), str)
        ]
        if present:
            field = next(filter(delta.get, present), present[0])
            await self._think(delta[field], field)
        if content := delta.get("content") or delta.get("refusal"):
            await self._speak(*self._tags.feed(_text_of(content)))
        for part in delta.get("tool_calls") or ():
            self._calls.take(part, whole)
        self._keep_signatures(delta)

    def _keep_signatures(self, delta: Json) -> None:
        """These fields go back on the message, under the names that they came with."""
        if signature := delta.get("extra_content"):
            self._fields["extra_content"] = signature
        for name in ("reasoning_details", "thinking_blocks"):
            for fragment in delta.get(name) or ():
                _merge_block(self._fields.setdefault(name, []), fragment)
        if signatures := (delta.get("provider_specific_fields") or {}).get("thought_signatures"):
            kept = self._fields.setdefault("provider_specific_fields", {"thought_signatures": []})
            kept["thought_signatures"] += signatures

    async def _think(self, thought: str, field: str) -> None:
        if thought or not self._reasoning:
            self._reasoning_in = field
        self._reasoning.append(thought)
        if thought:
            await self._emit(ReasoningDelta(thought))

    async def _speak(self, thought: str, text: str) -> None:
        if thought:
            await self._think(thought, "think")
        if text:
            self._text.append(text)
            await self._emit(TextDelta(text))

    async def finished(self, finish: str) -> ModelResponse:
        if finish in FAILED:
            raise ModelError("incomplete", tr("the finish reason was {reason}", reason=finish))
        await self._speak(*self._tags.flush())
        own: Json = {"fields": storable(self._fields)} if self._fields else {}
        if self._reasoning_in != "reasoning_content":
            own["reasoning_in"] = self._reasoning_in
        message = Message(
            "assistant",
            "".join(self._text),
            calls=self._calls.finished(self._model, cut_off=finish in FINISHES),
            reasoning="".join(self._reasoning) if self._reasoning else None,
            model=self._model.model,
            opaque={self._model.identity: own} if own else {},
        )
        return ModelResponse(message, self._usage, FINISHES.get(finish) or "stop")


def _text_of(content: Any) -> str:
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def _merge_block(blocks: list[Json], fragment: Json) -> None:
    """OpenRouter and litellm stream a block of reasoning in fragments, and want it back whole."""
    last = blocks[-1] if blocks else {}
    same = all(last.get(name) == fragment.get(name) for name in ("type", "index"))
    if not (blocks and same) or "data" in fragment or last.get("signature"):
        blocks.append(dict(fragment))
        return
    for name, value in fragment.items():
        if value is not None:
            grows = name in ("text", "summary", "thinking")
            last[name] = (last.get(name) or "") + value if grows else value


def _usage(usage: Json) -> Usage:
    details = usage.get("prompt_tokens_details") or {}
    sent = int(usage.get("prompt_tokens") or 0)
    read = int(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0)
    wrote = int(details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens") or 0)
    # A total below its parts leaves out what it cannot hold.
    if read + wrote > sent:
        sent += wrote + (read if read > sent else 0)
    return Usage(sent, int(usage.get("completion_tokens") or 0), read, wrote)
