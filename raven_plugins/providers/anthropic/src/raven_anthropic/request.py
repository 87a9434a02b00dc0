"""Writes a request in the Messages format."""

from collections.abc import Mapping, Sequence

from pydantic_core import to_json

from raven_anthropic.thinking import max_tokens, thinking_fields
from raven_kernel import Json, Message, Model, ModelRequest, Tool
from raven_wire import (
    Marks,
    Part,
    Speech,
    Thought,
    encode_body,
    encode_history,
    fit_id,
    mark_last,
    parts_of,
    result_text,
)

VALID_ID = r"[A-Za-z0-9_-]{1,64}"
UNMARKABLE = ("thinking", "redacted_thinking")
NO_TOOL = {"name": "none", "description": "Never call this.", "input_schema": {"type": "object"}}


def messages_body(request: ModelRequest) -> bytes:
    marks = Marks.of(request)
    system = request.system if request.system.strip() else None
    fields = {
        "model": request.model.name,
        "stream": True,
        "max_tokens": max_tokens(request.model),
        **thinking_fields(request),
        "system": [{"type": "text", "text": system, **marks.system}] if marks.system else system,
    }
    tools = mark_last([_tool(tool) for tool in request.tools], marks.tools)
    # A history with tool calls is refused unless some tool is declared.
    if not tools and any(message.calls for message in request.messages):
        tools, fields["tool_choice"] = [to_json(NO_TOOL)], {"type": "none"}
    messages = encode_history(request, _step, marks.messages)
    return encode_body(fields, {"tools": tools, "messages": messages})


def _tool(tool: Tool) -> bytes:
    return to_json(
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
    )


def _step(messages: Sequence[Message], model: Model, marks: Mapping[int, Json]) -> list[Json]:
    """All that follows an assistant message is one user message, with the results first."""
    said: list[Json] = []
    results: list[Json] = []
    heard: list[Json] = []
    for index, message in enumerate(messages):
        if message.role == "assistant":
            said += map(_block, parts_of(message, model))
        elif message.role == "tool":
            results.append(_result(message))
        else:
            heard += [*_images(message), *_text(message.content)]
        blocks = heard or results or said
        if index in marks and blocks and blocks[-1]["type"] not in UNMARKABLE:
            blocks[-1] = blocks[-1] | marks[index]
    turns = (("assistant", said), ("user", results + heard))
    return [{"role": role, "content": blocks} for role, blocks in turns if blocks]


def _block(part: Part) -> Json:
    if isinstance(part, Thought):
        return part.block
    if isinstance(part, Speech):
        return {"type": "text", "text": part.text}
    call_id = fit_id(part.id, VALID_ID)
    return {"type": "tool_use", "id": call_id, "name": part.wire_name, "input": part.arguments}


def _result(message: Message) -> Json:
    text, images = result_text(message), _images(message)
    return {
        "type": "tool_result",
        "tool_use_id": fit_id(message.call_id or "", VALID_ID),
        "content": [*_text(text), *images] if images else text,
        # An error may hold only text.
        **({"is_error": True} if message.status not in ("ok", None) and not images else {}),
    }


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _images(message: Message) -> list[Json]:
    sources = (
        {"type": "base64", "media_type": image.media_type, "data": image.data}
        for image in message.images
    )
    return [{"type": "image", "source": source} for source in sources]
