"""Reads a file as it was at one moment, without making its writer wait."""

import json
import os
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO

from raven_kernel import RavenError, tr

CHUNK = 1 << 20
LONGEST_LINE = 128 << 20
SQLITE = b"SQLite format 3\0"
SIDE_FILES = ("-wal", "-shm", "-journal")
BUSY_SECONDS = 30


def chunks(file: IO[bytes], appended: bool = False) -> Iterator[bytes]:
    """Up to its present size, in whole lines. If it is `appended` to, less a half-written one."""
    left = os.fstat(file.fileno()).st_size
    file.seek(0)
    while left and (chunk := file.read(min(CHUNK, left))):
        chunk += file.readline(min(LONGEST_LINE, left - len(chunk)))
        left -= len(chunk)
        if appended and not left:
            end = chunk.rfind(b"\n") + 1
            chunk = chunk if _is_json(chunk[end:]) else chunk[:end]
        yield chunk


def is_side_file(path: Path) -> bool:
    """Of a database, whose copy takes in what they hold."""
    if path.name.endswith(SIDE_FILES):
        with suppress(OSError), open(str(path).rpartition("-")[0], "rb") as file:
            return file.read(len(SQLITE)) == SQLITE
    return False


@contextmanager
def copy_of_database(path: Path, scratch: Path) -> Iterator[IO[bytes]]:
    deadline = time.monotonic() + BUSY_SECONDS

    def give_up_in_time(status: int, *_: int) -> None:
        if status != sqlite3.SQLITE_DONE and time.monotonic() > deadline:
            raise sqlite3.OperationalError("database is locked")

    with tempfile.NamedTemporaryFile(dir=scratch, prefix=".", suffix=".tmp") as copy:
        try:
            # A read-only connection would leave side files behind.
            with (
                closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True)) as source,
                closing(sqlite3.connect(copy.name)) as target,
            ):
                source.backup(target, progress=give_up_in_time, sleep=0.01)
            yield copy
        except sqlite3.Error as error:
            text = tr("Cannot copy the database {file}: {why}.", file=path, why=error)
            raise RavenError(text) from None


def cells(database: str) -> Iterator[bytes]:
    """Its texts and blobs, which the file may hold in pieces."""
    with closing(sqlite3.connect(database)) as connection:
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage"
        tables = [name.replace('"', '""') for (name,) in connection.execute(query)]
        connection.text_factory = bytes
        for table in tables:
            rows = connection.execute(f'SELECT * FROM "{table}"')
            while some := rows.fetchmany(100):
                yield b"\0".join(cell for row in some for cell in row if isinstance(cell, bytes))


def _is_json(line: bytes) -> bool:
    """An editor may have saved the last line without its end."""
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(line), dict | list)
    return False
