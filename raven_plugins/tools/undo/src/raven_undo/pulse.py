"""Tells a running turn from one whose Raven was killed, and when that was."""

import fcntl
import os
import threading
from hashlib import sha256
from pathlib import Path

from raven_kernel import open_private

BEAT_SECONDS = 0.1


class Pulse:
    """A file that is locked, and touched again and again, for as long as a turn runs."""

    def __init__(self, folder: Path, turn: str) -> None:
        self._file = open_private(_file(folder, turn), "wb")
        fcntl.flock(self._file, fcntl.LOCK_SH)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()
        self._file.close()

    def _beat(self) -> None:
        while not self._stopped.wait(BEAT_SECONDS):
            os.utime(self._file.fileno())


def time_of_death(folder: Path, turn: str) -> float | None:
    """`None` while the turn runs."""
    try:
        with _file(folder, turn).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return os.fstat(file.fileno()).st_mtime + BEAT_SECONDS
    except BlockingIOError:
        return None
    except FileNotFoundError:
        return 0


def forget_all(folder: Path) -> None:
    for file in folder.glob("running/*"):
        file.unlink()


def _file(folder: Path, turn: str) -> Path:
    return folder / "running" / sha256(os.fsencode(turn)).hexdigest()[:24]
