"""Writes a request in the chat-completions format."""

from collections.abc import Sequence
from typing import Any

from pydantic_core import to_json

from raven_kernel import Image, Json, Message, Model, ModelRequest, ToolCall
from raven_wire.encoding import data_url, encode_body, encode_history, fit_id, result_text

# OpenAI takes 40 characters and many others 64. An endpoint takes the signs that it wrote itself.
OWN_ID, FOREIGN_ID = r".{1,64}", r"[A-Za-z0-9_-]{1,40}"


def chat_body(request: ModelRequest, **overrides: Any) -> bytes:
    """`overrides` add or replace top-level fields, and `None` drops one."""
    model = request.model
    fields = {
        "model": model.name,
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": model.max_output_tokens,
        "reasoning_effort": model.reasoning_effort,
        **overrides,
    }
    tools = (b'{"type":"function","function":%b}' % tool.schema.encode() for tool in request.tools)
    messages = encode_history(request, _step)
    if request.system:
        messages.insert(0, to_json({"role": "system", "content": request.system}))
    return encode_body(fields, {"tools": tools, "messages": messages})


def _step(messages: Sequence[Message], model: Model) -> list[Json]:
    valid = OWN_ID if messages and messages[0].model == model.model else FOREIGN_ID
    encoded: list[Json] = []
    texts: list[str] = []
    images: list[Image] = []
    for message in messages:
        images += message.images
        if message.role == "assistant":
            encoded.append(_assistant(message, model, valid))
        elif message.role == "user":
            texts.append(message.content)
        else:
            call_id = fit_id(message.call_id or "", valid)
            content = result_text(message)
            encoded.append({"role": "tool", "tool_call_id": call_id, "content": content})
            # A tool message holds only text in this format.
            texts += [f"The image from {call_id}:"] if message.images else []
    # One user message, since some chat templates refuse two in a row.
    if texts:
        encoded.append({"role": "user", "content": _content("\n\n".join(texts), images)})
    return encoded


def _content(text: str, images: Sequence[Image]) -> str | list[Json]:
    if not images:
        return text
    parts: list[Json] = [{"type": "text", "text": text}] if text else []
    return parts + [{"type": "image_url", "image_url": {"url": data_url(each)}} for each in images]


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
