"""A running turn holds its file, so that no process reclaims it. A hold ends with its process."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import IO

from raven_kernel import open_private


def hold(path: Path) -> IO[bytes]:
    """Until the result is closed."""
    file = open_private(path, "a+b", buffering=0)
    with suppress(OSError):  # a file system without locks can still be traced to
        fcntl.flock(file, fcntl.LOCK_SH)
    if os.fstat(file.fileno()).st_nlink:
        return file
    file.close()
    return hold(path)


def remove_unless_held(path: Path) -> bool:
    with suppress(BlockingIOError, FileNotFoundError), path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        path.unlink()
    return not path.exists()
