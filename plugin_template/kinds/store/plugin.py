"""A store that keeps sessions in SQLite, each as a log of records."""

import asyncio
import fcntl
import sqlite3
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import get_args

from pydantic import TypeAdapter
from raven_kernel import (
    SESSIONS,
    Message,
    Raven,
    RavenError,
    Record,
    Session,
    SessionInfo,
    Turn,
    hookimpl,
    open_private,
)

kernel_api = "1.0"
provides = [SESSIONS]

FILE = "sessions.v1.sqlite"
TABLES = """
    CREATE TABLE IF NOT EXISTS sessions (name TEXT PRIMARY KEY, workspace TEXT, updated REAL);
    CREATE TABLE IF NOT EXISTS records (id INTEGER PRIMARY KEY, session TEXT, kind TEXT, json BLOB);
    CREATE INDEX IF NOT EXISTS by_session ON records (session);
"""
KINDS = {kind.__name__: TypeAdapter(kind) for kind in get_args(Record)}


class StoredSession(Session):
    def __init__(self, database: sqlite3.Connection, name: str) -> None:
        rows = database.execute(
            "SELECT kind, json FROM records WHERE session=? ORDER BY id", [name]
        )
        super().__init__(name, [KINDS[kind].validate_json(data) for kind, data in rows])
        self._database = database

    async def write(self, record: Record) -> None:
        with self._database:
            _insert(self._database, self.name, record)


class Store:
    def __init__(self, database: sqlite3.Connection, folder: Path) -> None:
        self._database, self._folder = database, folder

    @asynccontextmanager
    async def open(self, turn: Turn) -> AsyncIterator[Session]:
        name = turn.request.session
        async with self._lock(name, wait=True):
            with self._database as database:
                row = name, str(turn.workspace), time.time()
                database.execute("REPLACE INTO sessions VALUES (?, ?, ?)", row)
            yield StoredSession(self._database, name)

    async def read(self, name: str) -> Session:
        return Session(name, StoredSession(self._database, name).messages)

    async def newest(self, workspace: Path) -> str | None:
        return next((each.name for each in await self.list() if each.workspace == workspace), None)

    async def list(self) -> list[SessionInfo]:
        rows = self._database.execute("SELECT * FROM sessions ORDER BY updated DESC")
        return [
            SessionInfo(n, Path(folder), datetime.fromtimestamp(t, UTC)) for n, folder, t in rows
        ]

    async def create(self, name: str, workspace: Path, messages: Sequence[Message]) -> None:
        with self._database as database:
            row = name, str(workspace), time.time()
            if not database.execute(
                "INSERT OR IGNORE INTO sessions VALUES (?, ?, ?)", row
            ).rowcount:
                raise RavenError(f"There is already a session {name!r}.")
            for message in messages:
                _insert(database, name, message)

    async def delete(self, name: str) -> bool:
        async with self._lock(name, wait=False):
            with self._database as database:
                database.execute("DELETE FROM records WHERE session=?", [name])
                return database.execute("DELETE FROM sessions WHERE name=?", [name]).rowcount > 0

    @asynccontextmanager
    async def _lock(self, name: str, *, wait: bool) -> AsyncIterator[None]:
        """SQLite would lock all sessions at once. The system frees this lock if Raven dies."""
        with open_private(self._folder / "locks" / sha256(name.encode()).hexdigest(), "a") as file:
            while True:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if not wait:
                        raise RavenError(f"The session {name!r} is in use.") from None
                    await asyncio.sleep(0.02)
            yield


def _insert(database: sqlite3.Connection, name: str, record: Record) -> None:
    kind = type(record).__name__
    row = name, kind, KINDS[kind].dump_json(record)
    database.execute("INSERT INTO records VALUES (NULL, ?, ?, ?)", row)


@hookimpl
async def register_services(raven: Raven) -> AsyncIterator[dict[object, object]]:
    """What follows the `yield` runs at shutdown."""
    folder = raven.home / "stores" / "my-plugin"
    open_private(folder / FILE, "a").close()
    with closing(sqlite3.connect(folder / FILE)) as database:
        database.executescript(TABLES)
        yield {SESSIONS: Store(database, folder)}
