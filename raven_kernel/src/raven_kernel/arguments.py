"""Reads a tool call's arguments, mending only the slips that have one meaning."""

import json
import re
from typing import Any

from raven_kernel.messages import Json, ToolCall
from raven_kernel.text import well_formed

MAX_DEPTH = 64
CUT_OFF = (
    "The call was incomplete: its arguments were cut off, so it did not run. "
    "Send it again, in smaller pieces if it is long."
)

_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL)
# Strings come first, so that nothing inside one is taken for a slip.
_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\]|\\.)*+"?)|'(?P<single>[^'\\]*+)'"""
    r"|(?P<comma>(?<![\[{,]),(?=\s*+[}\]]))|\b(?P<word>True|False|None)\b",
    re.DOTALL,
)
_JSON_WORDS = {"True": "true", "False": "false", "None": "null"}


def parse_call(
    call_id: str, name: str, arguments: str, *, cut_off: bool = False, opaque: Json | None = None
) -> ToolCall:
    """A call from its streamed parts. Unreadable arguments become its `fault`."""
    parsed: Json = {}
    fault = CUT_OFF if cut_off else None
    if not cut_off:
        try:
            parsed = read_arguments(arguments)
        except ValueError as error:
            fault = str(error)
    return ToolCall(well_formed(call_id), well_formed(name), parsed, fault, opaque or {})


def read_arguments(source: str) -> Json:
    try:
        value = _load(source)
        if isinstance(value, str):
            value = _load(value)
        if not isinstance(value, dict | None):
            raise ValueError("they must be a JSON object")
        arguments: Json = _checked(value or {}, MAX_DEPTH)
    except (ValueError, RecursionError) as error:
        if _ends_early(error):
            raise ValueError(CUT_OFF) from None
        raise ValueError(f"The call did not run: its arguments are not valid ({error}).") from None
    return arguments


def _load(source: str) -> Any:
    source = source.strip() or "{}"
    try:
        return _DECODER.decode(source)
    except json.JSONDecodeError:
        if fenced := _FENCE.fullmatch(source):
            source = fenced[1]
        return _DECODER.decode(_TOKEN.sub(_mend, source))


def _mend(token: re.Match[str]) -> str:
    if token["single"] is not None:
        return json.dumps(token["single"])
    return token["string"] or _JSON_WORDS.get(token["word"], "")


def _ends_early(error: Exception) -> bool:
    return isinstance(error, json.JSONDecodeError) and (
        error.msg.startswith("Unterminated") or error.pos >= len(error.doc)
    )


def _checked(value: Any, depth: int) -> Any:
    """The value as it can be stored and sent again."""
    if depth < 0:
        raise ValueError(f"they nest deeper than {MAX_DEPTH} levels")
    match value:
        case str():
            return well_formed(value)
        case dict():
            return {well_formed(key): _checked(item, depth - 1) for key, item in value.items()}
        case list():
            return [_checked(item, depth - 1) for item in value]
        case float() if value - value != 0:
            raise ValueError(f"{value} is not a JSON number")
    return value


def _without_conflicts(pairs: list[tuple[str, Any]]) -> Json:
    found: Json = {}
    for key, value in pairs:
        if found.setdefault(key, value) is not value and found[key] != value:
            raise ValueError(f"{key!r} is given twice")
    return found


# strict=False lets a string hold a raw line break or tab.
_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_without_conflicts)
