"""What the processes of one home share: locks, and how each job has fared."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from raven_kernel import open_private, write_private

FORMAT = 1
FIRST_REST_SECONDS = 60
LONGEST_REST_SECONDS = 6 * 3600


@dataclass
class Record:
    """`cuts` counts the exits that have cut a model call of the job short."""

    failures: int = 0
    error: str = ""
    told: bool = False
    rests_until: float = 0
    cuts: int = 0
    cut_at: float = 0

    def rests(self, now: float) -> bool:
        # A clock that was once far ahead must not stop a job for years.
        return 0 < self.rests_until - now <= LONGEST_REST_SECONDS


def rest_after(setbacks: int) -> float:
    return float(min(FIRST_REST_SECONDS * 4 ** min(setbacks - 1, 10), LONGEST_REST_SECONDS))


class State:
    def __init__(self, home: Path) -> None:
        self._folder = home / "cache" / "upkeep"

    def read(self, job: str) -> Record:
        """Losing a record costs one early try, so a damaged one is simply begun again."""
        with suppress(OSError, ValueError, TypeError, KeyError):
            stored = json.loads(self._file(job, "json").read_bytes())
            if stored["format"] == FORMAT:
                kinds: dict[str, Any] = Record.__annotations__
                return Record(**{key: kind(stored[key]) for key, kind in kinds.items()})
        return Record()

    def write(self, job: str, record: Record) -> None:
        with suppress(OSError):
            content = json.dumps({"format": FORMAT, **vars(record)})
            write_private(self._file(job, "json"), content.encode())

    def lock_job(self, job: str) -> IO[bytes] | None:
        return _lock(self._file(job, "lock"))

    def lock_worker(self) -> IO[bytes] | None:
        return _lock(self._folder / "worker.lock")

    def claim_model(self) -> IO[bytes] | None:
        """Tells other processes, until it is closed, that a person has the one-at-a-time model."""
        return _lock(self._folder / "model.lock", shared=True)

    def model_is_claimed(self) -> bool:
        if lock := _lock(self._folder / "model.lock"):
            lock.close()
        return lock is None

    def _file(self, job: str, suffix: str) -> Path:
        return self._folder / f"job-{quote(job, safe='')}.{suffix}"


def _lock(path: Path, shared: bool = False) -> IO[bytes] | None:
    """An open file that holds the lock, or `None` if somebody else does."""
    import portalocker

    file = open_private(path, "ab")
    kind = portalocker.LOCK_SH if shared else portalocker.LOCK_EX
    try:
        portalocker.lock(file, kind | portalocker.LOCK_NB)
    except portalocker.LockException as error:
        file.close()
        if isinstance(error, portalocker.AlreadyLocked):
            return None
        raise OSError(str(error)) from error
    return file
