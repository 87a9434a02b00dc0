"""Reads the end of a log, and what is added to it, across rotation to NAME.log.1."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

POLL_SECONDS = 0.2
# Raven's logs rotate at a quarter of this.
MAX_BYTES = 20_000_000


class Tail:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: IO[bytes] | None = None
        self._unfinished = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._file:
            self._file.close()

    def last(self, count: int, *, whole_only: bool) -> list[bytes]:
        """With `whole_only`, a line that is still being written is left for `follow`."""
        self._file = self._open()
        lines = self._split(_end_of(self._file)) if self._file else []
        lines += [] if whole_only else self._rest()
        if len(lines) < count:
            with suppress(FileNotFoundError), open(f"{self._path}.1", "rb") as older:
                lines[:0] = filter(bytes.strip, _end_of(older).split(b"\n"))
        return lines[max(len(lines) - count, 0) :]

    def follow(self) -> Iterator[list[bytes]]:
        while True:
            # Asked before the read, so that the old file's last lines are not lost.
            replaced = self._is_replaced()
            if self._file:
                yield self._split(self._file.read())
            if replaced:
                yield self._rest()
                self.__exit__()
                self._file = self._open()
            else:
                time.sleep(POLL_SECONDS)

    def _is_replaced(self) -> bool:
        """By another file, or by less than has been read of it."""
        try:
            now = self._path.stat()
        except FileNotFoundError:
            return False
        if self._file is None or not os.path.samestat(now, os.fstat(self._file.fileno())):
            return True
        return now.st_size < self._file.tell()

    def _open(self) -> IO[bytes] | None:
        with suppress(FileNotFoundError):
            return self._path.open("rb")
        return None

    def _split(self, data: bytes) -> list[bytes]:
        *lines, rest = (self._unfinished + data).split(b"\n")
        self._unfinished = rest[-MAX_BYTES:]
        return list(filter(bytes.strip, lines))

    def _rest(self) -> list[bytes]:
        return self._split(b"\n")


def _end_of(file: IO[bytes]) -> bytes:
    if (start := os.fstat(file.fileno()).st_size - MAX_BYTES) > 0:
        file.seek(start)
        file.readline()
    return file.read()
