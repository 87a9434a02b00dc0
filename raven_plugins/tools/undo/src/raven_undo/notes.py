"""What a session's model has yet to hear. Files, since `raven undo` is another process."""

import os
from hashlib import sha256
from pathlib import Path

from raven_kernel import open_private

STATE = "cache/undo/v1"
"""Under Raven's home. A new format takes a new number."""


def folder(home: Path) -> Path:
    return home / STATE / "notes"


def leave(home: Path, session: str, text: str) -> None:
    with open_private(_file(home, session), "a", encoding="utf-8") as file:
        file.write(f"{text}\n")


def take(home: Path, session: str, *, keep: bool) -> str | None:
    file = _file(home, session)
    try:
        text = file.read_text("utf-8")
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not keep:
        file.unlink(missing_ok=True)
    return text.strip()


def drop(home: Path, session: str) -> None:
    _file(home, session).unlink(missing_ok=True)


def _file(home: Path, session: str) -> Path:
    return folder(home) / sha256(os.fsencode(session)).hexdigest()[:24]
