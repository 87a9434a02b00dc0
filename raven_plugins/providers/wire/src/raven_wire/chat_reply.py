"""Reads an answer in the chat-completions format, streamed or whole."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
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
)
from raven_wire.chat_calls import Calls
from raven_wire.think_tags import ThinkTags

FINISHES: dict[str, Literal["length", "refusal"]] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "refusal",
}
FAILED = ("error", "abort", "insufficient_system_resource")


async def read_chat_reply(chunks: AsyncGenerator[Json], model: Model, emit: Emit) -> ModelResponse:
    reply = _Reply(emit)
    try:
        async with aclosing(chunks):
            async for chunk in chunks:
                await reply.take(chunk)
        return await reply.finished(model)
    except ModelError:
        # After the finish reason only the usage is missing, which is not worth a second bill.
        if reply.finish is None:
            raise
        return await reply.finished(model)
    except (AttributeError, KeyError, TypeError) as error:
        raise ModelError("server", f"its answer is not a chat completion: {error}") from error


class _Reply:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._tags = ThinkTags()
        self._calls = Calls()
        self._opaque: Json = {}
        self._usage = Usage()
        self.finish: str | None = None

    async def take(self, chunk: Json) -> None:
        if usage := chunk.get("usage"):
            self._usage = _usage(usage)
        for choice in (chunk.get("choices") or ())[:1]:
            whole = None if choice.get("delta") else choice.get("message")
            await self._take_delta(whole or choice.get("delta") or {}, whole=bool(whole))
            self.finish = choice.get("finish_reason") or self.finish or ("stop" if whole else None)

    async def _take_delta(self, delta: Json, whole: bool) -> None:
        for name in ("reasoning_content", "reasoning"):
            if isinstance(thought := delta.get(name), str):
                await self._think(thought, name)
                break
        if content := delta.get("content") or delta.get("refusal"):
            await self._speak(*self._tags.feed(_text_of(content)))
        for part in delta.get("tool_calls") or ():
            self._calls.take(part, whole)
        if signature := delta.get("extra_content"):
            self._opaque["extra_content"] = signature
        for detail in delta.get("reasoning_details") or ():
            _merge_detail(self._opaque.setdefault("reasoning_details", []), detail)

    async def _think(self, thought: str, field: str) -> None:
        self._reasoning.append(thought)
        if field != "reasoning_content":
            self._opaque["reasoning_in"] = field
        if thought:
            await self._emit(ReasoningDelta(thought))

    async def _speak(self, thought: str, text: str) -> None:
        if thought:
            await self._think(thought, "think")
        if text:
            self._text.append(text)
            await self._emit(TextDelta(text))

    async def finished(self, model: Model) -> ModelResponse:
        if self.finish is None:
            raise ModelError("incomplete", "the stream ended with no finish reason")
        if self.finish in FAILED:
            raise ModelError("incomplete", f"the finish reason was {self.finish}")
        await self._speak(*self._tags.flush())
        finish = FINISHES.get(self.finish)
        message = Message(
            "assistant",
            "".join(self._text),
            calls=self._calls.finished(model, cut_off=finish is not None),
            reasoning="".join(self._reasoning) if self._reasoning else None,
            model=model.model,
            opaque={model.identity: self._opaque} if self._opaque else {},
        )
        return ModelResponse(message, self._usage, finish or "stop")


def _text_of(content: Any) -> str:
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def _merge_detail(details: list[Json], detail: Json) -> None:
    """OpenRouter streams a block of reasoning in fragments, and wants it back whole."""
    last = details[-1] if details else {}
    same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
    if not (details and same) or "data" in detail or last.get("signature"):
        details.append(dict(detail))
        return
    for name, value in detail.items():
        if value is not None:
            last[name] = (last.get(name) or "") + value if name in ("text", "summary") else value


def _usage(usage: Json) -> Usage:
    details = usage.get("prompt_tokens_details") or {}
    return Usage(
        int(usage.get("prompt_tokens") or 0),
        int(usage.get("completion_tokens") or 0),
        int(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0),
        int(details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens") or 0),
    )
