"""The SQLite file of an index: its tables, its transactions, and a fresh start after damage."""

import logging
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from raven_kernel import RavenError, open_private, tr

T = TypeVar("T")

# Raise it with any change to the tables or to how text becomes stems.
FORMAT = 2
LOCK_SECONDS = 60
BLOCK = 256
# The centre of the vectors follows them until it is the mean of this many.
SETTLED = 1024

_SCHEMA = (
    """create table documents (
        id integer primary key autoincrement, key text not null unique, source text not null,
        position integer not null, scope text not null, vector blob, stems text not null,
        title text not null, text text not null, data text not null)""",
    "create index by_place on documents (source, position)",
    "create index by_scope on documents (scope, source, position)",
    "create index unembedded on documents (id) where vector is null",
    """create virtual table words using fts5 (
        stems, content=documents, content_rowid=id, tokenize=ascii)""",
    "create virtual table vocabulary using fts5vocab (words, row)",
    "create table stamps (source text primary key, stamp text not null)",
    # One row for each block of ids. Null says that the block has changed.
    "create table sketches (block integer primary key, content blob)",
    "create index outdated on sketches (block) where content is null",
    "create table state (count, size, embedder, centre, centred_on)",
    "insert into state values (0, 0, null, null, 0)",
    """create trigger added after insert on documents begin
        update state set count = count + 1, size = size + length(new.stems);
    end""",
    f"""create trigger removed after delete on documents begin
        update state set count = count - 1, size = size - length(old.stems);
        update state set centre = null, centred_on = 0 where centred_on < {SETTLED};
        update sketches set content = null where block = old.id / {BLOCK};
    end""",
    f"""create trigger changed after update of vector, scope on documents
    when new.vector is not old.vector or new.scope != old.scope begin
        replace into sketches values (new.id / {BLOCK}, null);
    end""",
    f"pragma user_version = {FORMAT}",
)
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class Database:
    """Any thread may call it.

    It keeps a rollback journal and no write-ahead log, in which removed text would stay for as
    long as another process reads.
    """

    def __init__(self, path: Path | None) -> None:
        self.restarts = 0
        self._path = path
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None

    def run(self, work: Callable[[sqlite3.Connection], T], *, write: bool = False) -> T:
        """Does the work in one transaction."""
        with self._lock:
            try:
                try:
                    return self._transact(work, write)
                except sqlite3.DatabaseError as error:
                    if not _is_damage(error):
                        raise
                    logging.getLogger(__name__).info("%s starts afresh: %s", self._path, error)
                    self._start_afresh()
                    return self._transact(work, write)
            except (sqlite3.Error, OSError) as error:
                text = tr(
                    "Cannot use the search index {path}: {why}. Check that its folder can be "
                    "written and has room.",
                    path=self._path,
                    why=error,
                )
                raise RavenError(text) from error

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _transact(self, work: Callable[[sqlite3.Connection], T], write: bool) -> T:
        with self._connect() as db:
            db.execute("begin immediate" if write else "begin")
            if _format(db) != FORMAT:
                db.rollback()
                db.execute("begin immediate")
                _create(db)
            return work(db)

    def _connect(self) -> sqlite3.Connection:
        if self._connection and self._inode == self._inode_now():
            return self._connection
        if self._connection:
            self.restarts += 1
            self._disconnect()
        if self._path:
            # Closing an existing file would drop the locks that this process holds on it.
            with suppress(FileExistsError):
                open_private(self._path, "xb").close()
        self._inode = self._inode_now()
        self._connection = db = sqlite3.connect(
            self._path or ":memory:", LOCK_SECONDS, isolation_level=None, check_same_thread=False
        )
        for pragma in ("secure_delete = on", "synchronous = normal", "temp_store = memory"):
            db.execute(f"pragma {pragma}")
        return db

    def _inode_now(self) -> int | None:
        with suppress(FileNotFoundError):
            return self._path.stat().st_ino if self._path else None
        return None

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _start_afresh(self) -> None:
        self.restarts += 1
        is_replaced = self._inode != self._inode_now()
        self._disconnect()
        if self._path and not is_replaced:
            self._path.unlink(missing_ok=True)


def _format(db: sqlite3.Connection) -> int:
    return int(db.execute("pragma user_version").fetchone()[0])


def _create(db: sqlite3.Connection) -> None:
    if _format(db) == FORMAT:
        return  # Another process came first.
    if db.execute("select 1 from sqlite_master").fetchone():
        raise sqlite3.DatabaseError("it has another format")
    for statement in _SCHEMA:
        db.execute(statement)


def _is_damage(error: sqlite3.DatabaseError) -> bool:
    code = getattr(error, "sqlite_errorcode", None)
    if code is None:  # Another format, or a value that cannot be read.
        return type(error) in (sqlite3.DatabaseError, sqlite3.OperationalError)
    return code & 0xFF in _DAMAGE
