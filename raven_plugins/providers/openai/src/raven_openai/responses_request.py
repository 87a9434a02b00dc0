"""Writes a request in the Responses format. The vendor is asked to store nothing."""

from collections.abc import Mapping, Sequence

from pydantic_core import to_json

from raven_kernel import Json, Message, Model, ModelRequest
from raven_openai.families import effort_for, family_of
from raven_wire import (
    Part,
    Speech,
    Thought,
    data_url,
    encode_body,
    encode_history,
    fit_id,
    parts_of,
    result_text,
)

VALID_ID = r"[A-Za-z0-9_-]{1,64}"
# Left to itself the API makes a schema strict, and with that every optional argument required.
TOOL_HEAD = b'{"type":"function","strict":false,'


def responses_body(request: ModelRequest, cache_key: str | None = None) -> bytes:
    model = request.model
    family, effort = family_of(model.name), effort_for(model)
    fields = {
        "model": model.name,
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"] if not family or family.efforts else None,
        "max_output_tokens": model.max_output_tokens,
        "reasoning": {"effort": effort} if effort else None,
        "instructions": request.system or None,
        "prompt_cache_key": cache_key,
    }
    tools = (TOOL_HEAD + tool.schema.encode().removeprefix(b"{") for tool in request.tools)
    return encode_body(fields, {"tools": tools, "input": encode_history(request, _step)})


def _step(messages: Sequence[Message], model: Model, marks: Mapping[int, Json]) -> list[Json]:
    items: list[Json] = []
    for message in messages:
        if message.role == "assistant":
            parts = parts_of(message, model)
            # Reasoning is refused without the item that it led to.
            while parts and isinstance(parts[-1], Thought):
                parts.pop()
            items += map(_item, parts)
        elif message.role == "tool":
            call_id = fit_id(message.call_id or "", VALID_ID)
            output = _content(result_text(message), message)
            items.append({"type": "function_call_output", "call_id": call_id, "output": output})
        else:
            items.append({"role": "user", "content": _content(message.content, message)})
    return items


def _item(part: Part) -> Json:
    if isinstance(part, Thought):
        return part.block
    if isinstance(part, Speech):
        phase = {"phase": part.phase} if part.phase else {}
        return {"type": "message", "role": "assistant", "content": part.text, **phase}
    return {
        "type": "function_call",
        "call_id": fit_id(part.id, VALID_ID),
        "name": part.wire_name,
        "arguments": to_json(part.arguments).decode(),
    }


def _content(text: str, message: Message) -> str | list[Json]:
    if not message.images:
        return text
    parts: list[Json] = [{"type": "input_text", "text": text}] if text else []
    urls = map(data_url, message.images)
    return parts + [{"type": "input_image", "image_url": url, "detail": "auto"} for url in urls]
