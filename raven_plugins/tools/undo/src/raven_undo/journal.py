"""One workspace's record: each path as it was last seen, copies, and what each turn changed."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from raven_kernel import RavenError, open_private, tr
from raven_undo.notes import STATE
from raven_undo.tree import ABSENT, DIGEST_LENGTH, UNKNOWN, Change, Tree, join

WAIT_SECONDS = 25
SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS copies (digest TEXT PRIMARY KEY, content BLOB);
CREATE TABLE IF NOT EXISTS seen (
    folder BLOB, name BLOB, state TEXT, PRIMARY KEY (folder, name)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS unwatched ON seen (state) WHERE state = 'unwatched';
CREATE TABLE IF NOT EXISTS listings (
    folder BLOB PRIMARY KEY, stamp INTEGER, names BLOB, stamps BLOB, subfolders BLOB, linked);
CREATE TABLE IF NOT EXISTS turns (
    id TEXT PRIMARY KEY, session TEXT, text TEXT, began REAL, time REAL,
    running DEFAULT 1, commands DEFAULT 0, overlapped DEFAULT 0, gap TEXT DEFAULT '');
CREATE TABLE IF NOT EXISTS changes (
    turn TEXT REFERENCES turns ON DELETE CASCADE, path BLOB, old TEXT, new TEXT, written DEFAULT 0,
    PRIMARY KEY (turn, path)) WITHOUT ROWID;
PRAGMA user_version = 1;
"""


class UndoError(RavenError):
    pass


@dataclass(frozen=True)
class Scope:
    """What may be copied. `secret` holds places in the workspace, relative and without case."""

    secret: list[str]
    max_files: int
    max_file_bytes: float
    max_bytes: float

    def hides(self, path: bytes) -> bool:
        return f"{os.fsdecode(path).casefold()}/".startswith(tuple(self.secret))


class Journal:
    """Stays connected between transactions, because closing waits for the disk."""

    def __init__(self, home: Path, workspace: Path) -> None:
        self.folder = home / STATE / "workspaces" / sha256(os.fsencode(workspace)).hexdigest()[:24]
        self.file = self.folder / "journal.sqlite"
        self.workspace = workspace
        self.why_off = ""
        """The stored reason why commands are not recorded, in the person's language."""
        self._database: sqlite3.Connection | None = None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Every other Raven in this workspace waits for it."""
        try:
            self._database = self._database or _connect(self.file)
            self.sql = self._database.execute
            with self._database:
                self.sql("BEGIN IMMEDIATE")
                yield
        except (OSError, sqlite3.Error) as error:
            text = tr(
                "Undo cannot keep its record of this workspace: {why}. "
                "If this goes on, delete {file}.",
                why=error,
                file=self.file,
            )
            raise UndoError(text) from error

    def close(self) -> None:
        if self._database:
            self._database.close()

    def others_writes(self) -> int:
        """A number that changes whenever another connection has written."""
        return int(self.sql("PRAGMA data_version").fetchone()[0])

    def fact(self, name: str) -> Any:
        row = self.sql("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return row and json.loads(row[0])

    def set_fact(self, name: str, value: object) -> None:
        self.sql("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))

    def scope(self) -> Scope:
        return Scope(**self.fact("scope"))

    def tree(self) -> Tree:
        return Tree(self.workspace, self.scope().max_file_bytes)

    def seen(self, path: bytes) -> str:
        query = "SELECT state FROM seen WHERE folder = ? AND name = ?"
        row = self.sql(query, path.rpartition(b"/")[::2]).fetchone()
        return row[0] if row else ABSENT

    def seen_in(self, folder: bytes) -> dict[bytes, str]:
        return dict(self.sql("SELECT name, state FROM seen WHERE folder = ?", (folder,)))

    def unwatched(self) -> list[bytes]:
        rows = self.sql("SELECT folder, name FROM seen WHERE state = 'unwatched' ORDER BY 1, 2")
        return [join(*row) for row in rows]

    def count_files(self) -> int:
        """How many files and folders the last scan found. Each has a stamp of eight bytes."""
        return int(self.sql("SELECT total(length(stamps)) / 8 FROM listings").fetchone()[0])

    def changes(self, turn: str) -> list[Change]:
        query = "SELECT path, old, new FROM changes WHERE turn = ? ORDER BY 1"
        return [Change(*row) for row in self.sql(query, (turn,))]

    def see(self, path: bytes, state: str, content: bytes | None = None) -> None:
        key = path.rpartition(b"/")[::2]
        if state == ABSENT:
            self.sql("DELETE FROM seen WHERE folder = ? AND name = ?", key)
        else:
            self.sql("REPLACE INTO seen VALUES (?, ?, ?)", (*key, state))
        if content is not None:
            digest = state[-DIGEST_LENGTH:]
            self.sql("INSERT OR IGNORE INTO copies VALUES (?, ?)", (digest, content))

    def forget_under(self, path: bytes) -> list[tuple[bytes, str]]:
        """Drop all that a folder held, and return it."""
        under = "WHERE folder = ? OR (folder > ? AND folder < ?)"
        bounds = (path, path + b"/", path + b"0")  # "0" is the byte after "/"
        rows = self.sql(f"SELECT folder, name, state FROM seen {under}", bounds).fetchall()
        for table in ("seen", "listings"):
            self.sql(f"DELETE FROM {table} {under}", bounds)
        return [(join(folder, name), state) for folder, name, state in rows]

    def content(self, state: str) -> bytes:
        query = "SELECT content FROM copies WHERE digest = ?"
        return bytes(self.sql(query, (state[-DIGEST_LENGTH:],)).fetchone()[0])

    def record(self, turn: str, path: bytes, old: str, new: str, *, written: bool = False) -> None:
        """If someone else changed the path since the turn last did, undo goes back to theirs."""
        self.sql(
            """INSERT INTO changes VALUES (?, ?, ?, ?, ?) ON CONFLICT (turn, path) DO UPDATE SET
            old = CASE WHEN new IN (excluded.old, ?) THEN old ELSE excluded.old END,
            new = excluded.new, written = max(written, excluded.written)""",
            (turn, path, old, new, written, UNKNOWN),
        )

    def end(self, turn: str, when: float) -> None:
        """A turn that surely changed nothing is not kept, so that undo passes over it."""
        self.sql("DELETE FROM changes WHERE turn = ? AND old = new", (turn,))
        self.sql("UPDATE turns SET running = 0, time = ? WHERE id = ?", (when, turn))
        self.sql(
            """DELETE FROM turns WHERE id = :id AND gap = '' AND NOT (commands AND :blind)
            AND NOT EXISTS (SELECT 1 FROM changes WHERE turn = :id)""",
            {"id": turn, "blind": bool(self.unwatched())},
        )


def _connect(file: Path) -> sqlite3.Connection:
    if not file.exists():
        open_private(file, "ab").close()
    database = sqlite3.connect(
        file, timeout=WAIT_SECONDS, isolation_level=None, check_same_thread=False
    )
    if database.execute("PRAGMA user_version").fetchone() == (0,):
        _create(database)
    database.executescript("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON")
    return database


def _create(database: sqlite3.Connection) -> None:
    """SQLite does not wait when two processes turn to WAL at once: it fails one of them."""
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            database.executescript(SCHEMA)
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
