"""What a write or an edit would change, as a diff for the person who approves it."""

import os
from collections.abc import Mapping
from difflib import unified_diff
from typing import Any

from raven_files import disk, editing
from raven_files.decoding import encoding_of
from raven_kernel import ToolError, tr

MAX_BYTES = 2_000_000
MAX_COMPARED_LINES = 2000
MAX_LINES = 200
MAX_COLUMNS = 500
CONTEXT = 3


def preview(real: str, arguments: Mapping[str, Any]) -> str:
    exists, asked = os.path.lexists(real), arguments.get("encoding")
    name = disk.printable(real)
    if exists and disk.regular(real).st_size > MAX_BYTES:
        raise ToolError("it is too large to show")
    before = b""
    if exists:
        with disk.open_file(real) as file:
            before = file.readall()
    if "content" in arguments:
        after = arguments["content"]
    else:
        everywhere = bool(arguments.get("replace_all"))
        old, new = arguments["old_text"], arguments["new_text"]
        after = _text(editing.edited(before, old, new, everywhere, asked)[0], asked)
    lines = _diff(_lines(_text(before, asked)), _lines(after)) or [tr("[No line changes]")]
    shown = [_cut(line) for line in lines[:MAX_LINES]]
    if more := len(lines) - len(shown):
        shown.append(tr("[{count} more lines not shown]", count=more))
    return "\n".join([f"--- {name if exists else '/dev/null'}", f"+++ {name}", *shown])


def _text(content: bytes, asked: str | None) -> str:
    encoding = encoding_of(content, asked)
    return content[len(encoding.mark) :].decode(encoding.name, "backslashreplace")


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def _diff(old: list[str], new: list[str]) -> list[str]:
    """difflib's time can grow by the square, so it gets only the part that differs, if small."""
    start = max(_alike(old, new) - CONTEXT, 0)
    old, new = old[start:], new[start:]
    end = max(_alike(old[::-1], new[::-1]) - CONTEXT, 0)
    old, new = old[: len(old) - end], new[: len(new) - end]
    if len(old) + len(new) > MAX_COMPARED_LINES:
        header = f"@@ -{start + 1},{len(old)} +{start + 1},{len(new)} @@"
        return [header, *(f"+{line}" for line in new), *(f"-{line}" for line in old)]
    lines = list(unified_diff(old, new, n=CONTEXT, lineterm=""))[2:]
    return [_shifted(line, start) if line.startswith("@@") else line for line in lines]


def _alike(old: list[str], new: list[str]) -> int:
    differing = (number for number, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))


def _shifted(header: str, lines: int) -> str:
    spans = (span.partition(",") for span in header.split()[1:3])
    moved = (f"{at[0]}{int(at[1:]) + lines}{comma}{count}" for at, comma, count in spans)
    return f"@@ {' '.join(moved)} @@"


def _cut(line: str) -> str:
    more = len(line) - MAX_COLUMNS
    return (
        tr("{line} [{count} more characters]", line=line[:MAX_COLUMNS], count=more)
        if more > 0
        else line
    )
