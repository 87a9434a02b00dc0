"""Files that only their owner can read: folders 0700 and files 0600, from the first byte."""

import os
from pathlib import Path
from typing import IO, Any


def make_private_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)


def open_private(path: Path, mode: str, **options: Any) -> IO[Any]:
    make_private_folder(path.parent)
    return open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600), **options)


def write_private(path: Path, content: bytes) -> None:
    """Readers see the old content or the new, also after a power cut."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open_private(draft, "xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
