"""Where traces are kept: a folder a day, and in it numbered files for each session."""

import os
from hashlib import sha256
from pathlib import Path

DAYS = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"


def traces_folder(home: Path) -> Path:
    return home / "logs" / "traces"


def marker_of(home: Path) -> Path:
    """Its time is when old files were last reclaimed."""
    return traces_folder(home) / ".reclaimed"


def stem_of(session: str) -> str:
    return sha256(os.fsencode(session)).hexdigest()[:20]


def files_of(home: Path, session: str | None = None) -> list[Path]:
    stem = "*" if session is None else stem_of(session)
    return list(traces_folder(home).glob(f"{DAYS}/{stem}.*.jsonl"))
