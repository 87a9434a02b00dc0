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
