"""Writes a request in the chat-completions format."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

from pydantic_core import to_json

from raven_kernel import Image, Json, Message, Model, ModelRequest, ToolCall
from raven_wire.caching import Marks
from raven_wire.encoding import (
    data_url,
    encode_body,
    encode_history,
    fit_id,
    mark_last,
    result_text,
)

Dialect = Literal["openrouter", "litellm"]
"""Who reads `cache_control`: OpenRouter wants it on a part of the text, litellm on the message."""

# OpenAI takes 40 characters and many others 64. An endpoint takes the signs that it wrote itself.
OWN_ID, FOREIGN_ID = r".{1,64}", r"[A-Za-z0-9_-]{1,40}"


def chat_body(request: ModelRequest, dialect: Dialect | None = None, **overrides: Any) -> bytes:
    """`overrides` add or replace top-level fields, and `None` drops one.

    The format itself has no cache marks, so they are written only in a `dialect`.
    """
    model = request.model
    fields = {
        "model": model.name,
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": model.max_output_tokens,
        "reasoning_effort": model.reasoning_effort,
        **overrides,
    }
    dialect = dialect if request.caching else None
    marks = Marks.of(request) if dialect else Marks()
    tools = [b'{"type":"function","function":%b}' % tool.schema.encode() for tool in request.tools]
    messages = encode_history(request, STEPS[dialect], marks.messages)
    if request.system:
        system = {"role": "system", "content": request.system}
        messages.insert(0, to_json(_marked(system, marks.system, dialect)))
    return encode_body(fields, {"tools": mark_last(tools, marks.tools), "messages": messages})


def _step(
    dialect: Dialect | None, messages: Sequence[Message], model: Model, marks: Mapping[int, Json]
) -> list[Json]:
    valid = OWN_ID if messages and messages[0].model == model.model else FOREIGN_ID
    encoded: list[Json] = []
    heard: list[Json] = []
    for index, message in enumerate(messages):
        mark = marks.get(index, {})
        if message.role == "assistant":
            encoded.append(_marked(_assistant(message, model, valid), mark, dialect))
        elif message.role == "user":
            text = message.content
            heard += [_text(text) | (mark if text.strip() else {}), *map(_image, message.images)]
        else:
            call_id = fit_id(message.call_id or "", valid)
            result = {"role": "tool", "tool_call_id": call_id, "content": result_text(message)}
            encoded.append(_marked(result, mark, dialect))
            # A tool message holds only text in this format.
            if message.images:
                heard += [_text(f"The image from {call_id}:"), *map(_image, message.images)]
    # One user message, since some chat templates refuse two in a row.
    if heard:
        encoded.append({"role": "user", "content": _apart(heard) if dialect else _joined(heard)})
    return encoded


STEPS = {dialect: partial(_step, dialect) for dialect in (None, "openrouter", "litellm")}


def _marked(message: Json, mark: Json, dialect: Dialect | None) -> Json:
    if not (mark and (message["content"] or "").strip()):
        return message
    if dialect == "litellm":
        return message | mark
    return message | {"content": [_text(message["content"]) | mark]}


def _apart(parts: list[Json]) -> str | list[Json]:
    """A cached prefix ends with a whole part, so what follows a message must not join its text."""
    return [part for part in parts if part.get("text", "image").strip()] or _joined(parts)


def _joined(parts: list[Json]) -> str | list[Json]:
    text = "\n\n".join(part["text"] for part in parts if "text" in part)
    if not (images := [part for part in parts if "text" not in part]):
        return text
    return [_text(text), *images] if text else images


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _image(image: Image) -> Json:
    return {"type": "image_url", "image_url": {"url": data_url(image)}}


def _assistant(message: Message, model: Model, valid: str) -> Json:
    own = message.opaque.get(model.identity, {})
    reasoning_in = own.get("reasoning_in", "reasoning_content")
    encoded: Json = {"role": "assistant", "content": message.text or None, **own.get("fields", {})}
    if message.reasoning is not None and message.model == model.model:
        if reasoning_in == "think":
            encoded["content"] = f"<think>{message.reasoning}</think>{message.text}"
        else:
            encoded[reasoning_in] = message.reasoning
    if message.calls:
        encoded["tool_calls"] = [_call(call, model, valid) for call in message.calls]
    return encoded


def _call(call: ToolCall, model: Model, valid: str) -> Json:
    extra = call.opaque.get(model.identity, {})
    function = {"name": call.wire_name, "arguments": to_json(call.arguments).decode()}
    return {
        **extra,
        "id": fit_id(call.id, valid),
        "type": "function",
        "function": {**extra.get("function", {}), **function},
    }
