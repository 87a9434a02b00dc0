"""Turns what a server sends into what a model can read."""

import json
from base64 import b64decode
from collections.abc import Iterable
from contextlib import suppress

from raven_kernel import Image, Json, RavenError, ToolResult, english
from raven_media import is_image, load_image

EMPTY = "(The server returned an empty result.)"


def of_call(result: Json) -> ToolResult:
    blocks, data = result.get("content", []), result.get("structuredContent")
    # Servers are meant to repeat the data as text, and the model need not read it twice.
    if data is not None and not any(_repeats(block, data) for block in blocks):
        blocks = [*blocks, _text(json.dumps(data, ensure_ascii=False))]
    read = _read(blocks)
    if result.get("isError"):
        return ToolResult(f"Error: {read.text}", read.images, "error")
    return read


def of_resource(result: Json) -> ToolResult:
    return _read({"type": "resource", "resource": each} for each in result["contents"])


def of_prompt(result: Json) -> ToolResult:
    messages = result["messages"]
    return _read(
        block for each in messages for block in (_text(f"[{each['role']}]"), each["content"])
    )


def of_catalogue(entries: Iterable[Json]) -> ToolResult:
    shown = ("uri", "uriTemplate", "name", "description", "mimeType", "arguments")
    rows = ({key: each[key] for key in shown if key in each} for each in entries)
    return _read(_text(json.dumps(row, ensure_ascii=False)) for row in rows)


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _repeats(block: Json, data: object) -> bool:
    text = block.get("text")
    if text and isinstance(data, dict) and list(data.values()) == [text]:
        return next(iter(data)) in ("result", "content")
    with suppress(ValueError, TypeError, RecursionError):
        return bool(json.loads(block["text"] if text else "") == data)
    return False


def _read(blocks: Iterable[Json]) -> ToolResult:
    parts = [_part(block) for block in blocks]
    images = tuple(part for part in parts if isinstance(part, Image))
    text = "\n".join("[An image.]" if isinstance(part, Image) else part for part in parts)
    return ToolResult(text if text.strip() else EMPTY, images)


def _part(block: Json) -> str | Image:
    if block["type"] == "resource_link":
        about = " ".join(filter(None, (block.get("name"), block.get("description"))))
        return f"[Resource {block['uri']}: {about}]"
    body = block.get("resource", block)
    if "text" in body:
        return str(body["text"])
    kind = body.get("mimeType", "binary")
    try:
        content = b64decode(body.get("data") or body.get("blob") or "")
        if is_image(content[:16]):
            return load_image(content)
        if kind.startswith("text/"):
            return content.decode(errors="replace")
    except (ValueError, RavenError) as error:
        return f"[{kind} data that is damaged: {english(error)}.]"
    return f"[{len(content):,} bytes of {kind} data, which cannot be shown.]"
