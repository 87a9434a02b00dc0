"""The notes as they were given, and how far each has come on its way to the server."""

import os
import sqlite3
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from datetime import datetime
from json import dumps
from pathlib import Path
from typing import Any, TypeVar

from raven_kernel import RavenError, in_thread, open_private, tr
from raven_memory import Entry

T = TypeVar("T")
FORMAT = 1
MOST_TRIES = 3
SCHEMA = """
    begin immediate;
    create table if not exists notes (
        number integer primary key autoincrement, key text unique, scope text, text text,
        at text, source text, untrusted integer,
        tries integer default 0, sent_at real default 0, due_at real default 0,
        indexed integer default 0,
        unique (scope, text)
    );
    create index if not exists waiting on notes (due_at) where not indexed;
    create table if not exists server (app text, silent_at real);
    insert into server select '{app}', 0 where not exists (select 1 from server);
    pragma user_version = {format};
    commit;
"""
AMONG = "in (select value from json_each(?))"


class Notebook:
    def __init__(self, file: Path) -> None:
        self.file = file

    async def add(self, notes: Sequence[Entry], scope: str) -> int:
        rows = [
            (os.urandom(12).hex(), scope, e.text, e.when and str(e.when), e.source, e.untrusted)
            for e in notes
        ]
        insert = (
            "insert or ignore into notes (key, scope, text, at, source, untrusted) "
            "values (?, ?, ?, ?, ?, ?)"
        )
        return await self._use(lambda db: db.executemany(insert, rows).rowcount)

    async def get(self, keys: Collection[str]) -> dict[str, Entry]:
        rows = await self._rows(f"select * from notes where key {AMONG}", dumps(list(keys)))
        return {row["key"]: _entry(row) for row in rows}

    async def after(self, number: int) -> dict[int, Entry]:
        rows = await self._rows("select * from notes where number > ? order by number", number)
        return {row["number"]: _entry(row) for row in rows}

    async def remove(self, keys: Collection[str]) -> list[Entry]:
        """Gives those that the server may have."""
        rows = await self._rows(f"delete from notes where key {AMONG} returning *", dumps([*keys]))
        return [_entry(row) for row in rows if row["sent_at"]]

    async def due(self, now: float, limit: int) -> list[tuple[Entry, int, float]]:
        """Each with its tries, and the time of the last."""
        query = "select * from notes where not indexed and due_at <= ? order by due_at limit ?"
        rows = await self._rows(query, now, limit)
        return [(_entry(row), row["tries"], row["sent_at"]) for row in rows]

    async def mark(self, key: str, **columns: float) -> bool:
        """False if the note has been forgotten."""
        changes = ", ".join(f"{name} = ?" for name in columns)
        update = f"update notes set {changes} where key = ? returning 1"
        return bool(await self._rows(update, *columns.values(), key))

    async def backlog(self) -> tuple[int, int]:
        """How many notes the server lacks, and how many of them have had all their tries."""
        query = "select count(*), total(tries >= ?) from notes where not indexed"
        [(lacking, stuck)] = await self._rows(query, MOST_TRIES)
        return lacking, int(stuck)

    async def server(self) -> tuple[str, float]:
        """This home's own app on the server, and when a search there last failed."""
        [(app, silent_at)] = await self._rows("select app, silent_at from server")
        return app, silent_at

    async def mark_silent(self, now: float) -> None:
        await self._rows("update server set silent_at = ?", now)

    async def _rows(self, statement: str, *values: object) -> list[Any]:
        return await self._use(lambda db: db.execute(statement, values).fetchall())

    async def _use(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def use() -> T:
            if not self.file.exists():
                open_private(self.file, "ab").close()
            with closing(sqlite3.connect(self.file, timeout=10)) as db, db:
                db.row_factory = sqlite3.Row
                db.execute("pragma secure_delete = on")
                if not (version := db.execute("pragma user_version").fetchone()[0]):
                    app = f"raven-{os.urandom(6).hex()}"
                    db.executescript(SCHEMA.format(app=app, format=FORMAT))
                elif version != FORMAT:
                    raise RavenError(tr("{file} needs a newer Raven.", file=self.file))
                return work(db)

        try:
            return await in_thread(use)
        except (sqlite3.Error, OSError) as error:
            raise RavenError(f"{self.file}: {error}") from error


def _entry(row: sqlite3.Row) -> Entry:
    when = datetime.fromisoformat(row["at"]) if row["at"] else None
    return Entry(row["text"], when, row["source"], bool(row["untrusted"]), row["scope"], row["key"])
