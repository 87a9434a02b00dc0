"""Turns another agent's messages into a history that any model accepts."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from hashlib import sha256
from typing import Any

from raven_importer.found import Transcript
from raven_kernel import Json, Message, Session, ToolCall, parse_call, well_formed

TURN_PREFIX = "import-"
# A helper agent's answer may repeat anything that it read.
BRINGS_STRANGERS_TEXT = re.compile(
    r"web|browser|mcp|fetch|^x_search|^(task|agent|spawn|delegate)", re.IGNORECASE
)
DOWNLOADS = re.compile(r"\b(curl|wget)\b")


def text_of(content: Any) -> str:
    """Of a string or a list of blocks. Thinking is left out, and an attachment is only named."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else json.dumps(content) if content else ""
    parts = []
    for block in content:
        if isinstance(block, str) or block.get("type") in ("text", "input_text"):
            parts.append(block if isinstance(block, str) else block["text"])
        elif block.get("type") in ("image", "image_url", "document"):
            parts.append("[attachment not imported]")
    return "\n\n".join(filter(None, parts))


def from_chat_format(record: Json) -> list[Message]:
    """The message, unless it is the system's."""
    role, text = record["role"], text_of(record.get("content"))
    if role == "tool":
        return [Message("tool", text, call_id=str(record.get("tool_call_id")), status="ok")]
    calls = tuple(map(_call, record.get("tool_calls") or ()))
    return [Message(role, text, calls=calls)] if role in ("user", "assistant") else []


def said_by_harness(text: str) -> Message:
    """It stands in the user's place, but is not the user's word."""
    return Message("user", context=text, untrusted=True)


def well_formed_history(
    chat_id: str, transcript: Transcript, mask: Callable[[str], str]
) -> list[Message]:
    """A longer transcript gives a history that begins with this one.

    So a last step that still waits for a result is left out, and ids come from positions.
    """
    session = Session(chat_id)
    turn, untrusted, step = "", False, 0
    waiting: list[tuple[str, ToolCall]] = []
    for message in _from_a_user_on(transcript.messages):
        if message.role == "user":
            seed = ascii((chat_id, len(session.messages), message.content))
            turn = TURN_PREFIX + sha256(seed.encode()).hexdigest()[:16]
            untrusted = transcript.shared or message.untrusted
            waiting, changes = [], dict[str, Any](untrusted=untrusted)
        elif message.role == "assistant":
            step = len(session.messages) + len(session.open_calls)
            waiting = [
                (
                    call.id,
                    ToolCall(f"import_{step}_{n}", *_masked([call.name, call.arguments], mask)),
                )
                for n, call in enumerate(message.calls)
            ]
            changes = {"calls": tuple(call for _, call in waiting)}
        elif pair := next((each for each in waiting if each[0] == message.call_id), None):
            waiting.remove(pair)
            untrusted |= _is_from_strangers(pair[1])
            changes = {"call_id": pair[1].id, "untrusted": untrusted}
        else:
            continue
        text, context = mask(message.text), message.context and mask(message.context)
        session.apply(replace(message, text=text, context=context, turn=turn, **changes))
    return session.messages[:step] if session.open_calls else session.messages


def _from_a_user_on(messages: Iterable[Message]) -> list[Message]:
    said = [each for each in messages if each.role == "tool" or each.calls or each.content.strip()]
    if next((each.role for each in said if each.role != "tool"), None) == "assistant":
        said.insert(0, Message("user", context="The start of this conversation is missing."))
    return said


def _call(record: Json) -> ToolCall:
    function = record.get("function", record)
    call_id, name, arguments = str(record.get("id")), function["name"], function.get("arguments")
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
    return parse_call(call_id, str(name), text)


def _is_from_strangers(call: ToolCall) -> bool:
    command = str(call.arguments.get("command", ""))
    return bool(BRINGS_STRANGERS_TEXT.search(call.name) or DOWNLOADS.search(command))


def _masked(value: Any, mask: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {well_formed(key): _masked(each, mask) for key, each in value.items()}
    if isinstance(value, list):
        return [_masked(each, mask) for each in value]
    return mask(well_formed(value)) if isinstance(value, str) else value
