"""Reads an answer in the Responses format, streamed or whole."""

from typing import Literal

from raven_kernel import (
    Emit,
    Json,
    Model,
    ModelError,
    ModelResponse,
    ReasoningDelta,
    TextDelta,
    Usage,
    parse_call,
    tr,
)
from raven_wire import Part, Speech, Thought, classify, message_of

FINISHES: dict[str, Literal["stop", "length", "refusal"]] = {
    "completed": "stop",
    "content_filter": "refusal",
}


class Reader:
    """Deltas are only shown. The message is made of finished items, whose signatures are whole."""

    def __init__(self, model: Model, emit: Emit) -> None:
        self._model = model
        self._emit = emit
        self._items: list[Json] = []
        self._shown: list[str] = []
        self._usage = Usage()
        self.finish: str | None = None

    async def take(self, event: Json, /) -> None:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self._shown.append(event["delta"])
                await self._emit(TextDelta(event["delta"]))
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                await self._emit(ReasoningDelta(event["delta"]))
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete":
                self._end(event["response"], event["type"].removeprefix("response."))
            case "response.failed":
                raise classify(None, {"error": event["response"].get("error") or "it failed"})
            case None if event.get("object") == "response":
                self._end(event, event["status"])

    def _end(self, response: Json, status: str) -> None:
        if status not in ("completed", "incomplete"):
            raise ModelError("incomplete", tr("its status was {status}", status=status))
        # A cut-off item may be missing from the stream, and some servers leave this list empty.
        self._items += (response.get("output") or [])[len(self._items) :]
        usage = response.get("usage") or {}
        details = usage.get("input_tokens_details") or {}
        self._usage = Usage(
            int(usage.get("input_tokens") or 0),
            int(usage.get("output_tokens") or 0),
            int(details.get("cached_tokens") or 0),
            int(details.get("cache_write_tokens") or 0),
        )
        self.finish = (response.get("incomplete_details") or {}).get("reason") or status

    async def finished(self, finish: str) -> ModelResponse:
        cut = self._items[-1] if self._items and finish != "completed" else None
        parts = [part for item in self._items if (part := _part(item, cut_off=item is cut))]
        if self._shown and not any(isinstance(part, Speech) for part in parts):
            parts.append(Speech("".join(self._shown)))
        thoughts = (item for item in self._items if item["type"] == "reasoning")
        reasoning = "".join(_text(item.get("summary") or item.get("content")) for item in thoughts)
        message = message_of(parts, reasoning, self._model)
        if message.text and not self._shown:
            await self._emit(TextDelta(message.text))
        return ModelResponse(message, self._usage, FINISHES.get(finish, "length"))


def _part(item: Json, cut_off: bool) -> Part | None:
    match item["type"]:
        case "message":
            return Speech(_text(item.get("content")), item.get("phase"))
        case "function_call":
            cut_off = cut_off or item.get("status") == "incomplete"
            call_id, arguments = item.get("call_id") or "", item.get("arguments") or ""
            return parse_call(call_id, item.get("name") or "", arguments, cut_off=cut_off)
        # With nothing but its id, the server would look for the item among those that it stored.
        case "reasoning" if item.get("encrypted_content") or item.get("content"):
            kept = {key: value for key, value in item.items() if value and key != "status"}
            return Thought({**kept, "summary": item.get("summary") or []})
    return None


def _text(content: list[Json] | None) -> str:
    return "".join(part.get("text") or part.get("refusal") or "" for part in content or ())
