"""One session's file: catching up with other writers, and appending."""

import os
from pathlib import Path
from typing import IO

from raven_kernel import RavenError, Record, Session, in_thread, tr
from raven_sessions.lines import Header, read_line, write_header, write_record


class FileSession(Session):
    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name)
        self.path = path
        self.file: IO[bytes] | None = None
        self._has_header = False
        self._offset = 0
        self._last_line = b""

    def is_start_of(self, file: IO[bytes]) -> bool:
        """Whether the file still begins with what was read. It may have been edited or deleted."""
        file.seek(self._offset - len(self._last_line))
        return file.read(len(self._last_line)) == self._last_line

    def catch_up(self, file: IO[bytes]) -> int:
        """Take in the lines that are new. Returns how many of them are damaged."""
        file.seek(self._offset)
        damaged = 0
        for line in file:
            self._passed(line)
            entry = read_line(line, self.path)
            if isinstance(entry, Record):
                self.apply(entry)
            self._has_header |= isinstance(entry, Header)
            damaged += entry is None and bool(line.strip())
        return damaged

    def start(self, file: IO[bytes], workspace: Path) -> None:
        self.file = file
        if not self._has_header:
            self._append(write_header(Header(self.name, str(workspace))))
            self._has_header = True

    async def write(self, record: Record) -> None:
        self._append(write_record(record))

    async def flush(self) -> None:
        if self.file:
            await in_thread(os.fsync, self.file.fileno())

    def _append(self, line: bytes) -> None:
        assert self.file, "A session is written only while it is open."
        # A torn line is ended and left in place: nothing is ever taken out of the file.
        if self._last_line and not self._last_line.endswith(b"\n"):
            line = b"\n" + line
        try:
            while line:
                written = os.write(self.file.fileno(), line)
                self._passed(line[:written])
                line = line[written:]
        except OSError as error:
            raise cannot_write(self.path, error) from None

    def _passed(self, line: bytes) -> None:
        self._offset += len(line)
        self._last_line = line[-200:]


def cannot_write(path: Path, error: OSError) -> RavenError:
    return RavenError(tr("Cannot write to {file}: {why}.", file=path, why=error.strerror))
