"""The JSON that programs read and write. Fields are named one by one, so that it holds still."""

import codecs
import json
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from raven_kernel import Json, Message, RavenError, Tool, ToolCall, ToolResult, Turn, tr

VERSION = 1
DECIDES = {
    "before_user_inbound": ("text", "answer", "note"),
    "before_iteration": ("tools", "answer", "note"),
    "before_execute_tools": ("rollback", "answer", "note"),
    "after_iteration": ("rollback", "answer", "note"),
    "terminal_answerless": ("text", "answer"),
    "after_send": ("text", "answer"),
    "check_tool_call": ("deny", "ask"),
    "after_tool_call": ("text", "status"),
}
EVENTS: dict[str, Callable[[Any], Json]] = {
    "turn_started": lambda event: {"text": event.request.text},
    "turn_ended": lambda event: _pick(event.reply, "text", "status", "error"),
    "model_finished": lambda event: {"model": event.model, "usage": asdict(event.usage)},
    "message_added": lambda event: _pick(event, "message"),
    "tool_started": lambda event: _pick(event, "call"),
    "tool_finished": lambda event: _pick(event, "call", "result"),
    "notice": lambda event: _pick(event, "text", "level"),
    "session_deleted": lambda event: _pick(event, "session"),
}
ABOUT_CALLS = (
    "check_tool_call",
    "after_tool_call",
    "before_execute_tools",
    "tool_started",
    "tool_finished",
)


class Output(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow", defer_build=True)

    version: Literal[1] = 1
    text: str | None = None
    answer: str | None = None
    note: str | None = None
    rollback: bool | None = None
    tools: list[str] | None = None
    deny: str | None = None
    ask: str | None = None
    status: Literal["ok", "error"] | None = None


def encode(hook: str, turn: Turn | None, subject: Json) -> bytes:
    whole: Json = {"version": VERSION, "hook": hook}
    if turn:
        request = turn.request
        whole |= _pick(request, "session", "origin", "ephemeral")
        whole |= {"turn": request.id, "workspace": str(turn.workspace)}
        whole |= {"mode": request.rights.mode, "role": request.actor.role}
    line = json.dumps(whole | subject, ensure_ascii=False, default=_plain)
    return f"{line}\n".encode(errors="backslashreplace")


def decode(hook: str, printed: bytes, subject: Json) -> Json:
    """What the program has decided, by the names of the kernel's fields."""
    try:
        output = Output.model_validate_json(printed.removeprefix(codecs.BOM_UTF8).strip() or b"{}")
    except ValidationError as failure:
        error = failure.errors()[0]
        why = ": ".join([*map(str, error["loc"][:1]), error["msg"]])
        raise RavenError(
            tr("its output is not the JSON object expected ({why})", why=why)
        ) from None
    if unknown := output.model_fields_set - {"version", *DECIDES[hook]}:
        raise RavenError(
            tr(
                "it gave the key {key!r}, and {hook} takes only {keys}",
                key=min(unknown)[:100],
                hook=hook,
                keys=", ".join(DECIDES[hook]),
            )
        )
    decided = output.model_dump(exclude_none=True, exclude={"version"})
    if output.tools is not None:
        offered = {tool.name: tool for tool in subject["tools"]}
        if missing := set(output.tools) - offered.keys():
            raise RavenError(tr("it was not offered the tool {name!r}", name=min(missing)[:100]))
        decided["tools"] = [tool for name, tool in offered.items() if name in output.tools]
    return decided


def _plain(value: object) -> object:
    match value:
        case Tool():
            return value.name
        case ToolCall():
            return _pick(value, "id", "name", "arguments")
        case ToolResult():
            return _pick(value, "text", "status")
        case Message(role="tool"):
            return _pick(value, "role", "text", "call_id", "status")
        case Message():
            return _pick(value, "role", "text", "calls")
    return str(value)


def _pick(source: object, *names: str) -> Json:
    return {name: getattr(source, name) for name in names}
