"""A running turn holds its file, so that no process reclaims it. A hold ends with its process."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

from raven_kernel import open_private

if sys.platform != "win32":
    import fcntl


def hold(path: Path) -> IO[bytes]:
    """Until the result is closed. On Windows it is enough that the file is open."""
    file = open_private(path, "a+b", buffering=0)
    if sys.platform != "win32":
        with suppress(OSError):  # a file system without locks can still be traced to
            fcntl.flock(file, fcntl.LOCK_SH)
    if os.fstat(file.fileno()).st_nlink:
        return file
    file.close()
    return hold(path)


def remove_unless_held(path: Path) -> bool:
    if sys.platform == "win32":
        with suppress(PermissionError):
            path.unlink(missing_ok=True)
    else:
        with suppress(BlockingIOError, FileNotFoundError), path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()
    return not path.exists()
