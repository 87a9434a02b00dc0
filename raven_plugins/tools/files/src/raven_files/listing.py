"""Lists a folder, and fits a list of results into a tool's output."""

import os
import stat
from collections.abc import Sequence

from raven_files.disk import existing, printable
from raven_files.policy import Policy
from raven_kernel import ToolError

MAX_ENTRIES = 500
NOTE_CHARACTERS = 600


def list_folder(real: str, policy: Policy, room: int) -> str:
    require_folder(real)
    with os.scandir(real) as entries:
        names = sorted(each.name + "/" * _is_folder(each, policy) for each in entries)
    shown = fitting([printable(name) for name in names[:MAX_ENTRIES]], room)
    if more := len(names) - len(shown):
        shown.append(f"[{more} more not shown. Use glob to narrow the list]")
    return "\n".join(shown) or "[The folder is empty]"


def require_folder(real: str) -> None:
    if not stat.S_ISDIR(existing(real).st_mode):
        raise ToolError("it is not a folder; read_file reads a file")


def fitting(lines: Sequence[str], room: int) -> list[str]:
    """The first lines, as many as leave room for notes."""
    room -= NOTE_CHARACTERS
    return [line for line in lines if (room := room - len(line) - 1) >= 0]


def _is_folder(entry: os.DirEntry[str], policy: Policy) -> bool:
    if entry.is_symlink():
        return os.path.isdir(policy.follow(entry.path) or "")
    return entry.is_dir()
