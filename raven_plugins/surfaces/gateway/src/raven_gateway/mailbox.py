"""The inbox and the outbox, in one SQLite file, so that a reply and its receipt are one commit."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import TypeAdapter, ValidationError

from raven_channels import Letter
from raven_kernel import Clock, RavenError, TurnRequest, open_private, tr

T = TypeVar("T")

FORMAT = 1
NAME_KEPT = 100
# No backup takes a file of such a name, so a mailbox without it has been restored.
ORIGINAL = ".original.tmp"
DAMAGED = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
SEEN_SECONDS = 30 * 24 * 3600
SCHEMA = """
CREATE TABLE seen (id TEXT PRIMARY KEY, at REAL) WITHOUT ROWID;
CREATE INDEX seen_at ON seen (at);
CREATE TABLE inbox (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE, session TEXT, request BLOB, account TEXT,
    restarts DEFAULT 0, restored DEFAULT 0);
CREATE TABLE outbox (
    number INTEGER PRIMARY KEY AUTOINCREMENT, channel TEXT, chat TEXT, letter BLOB, since REAL,
    attempts DEFAULT 0, due DEFAULT 0, failed DEFAULT 0, error DEFAULT '');
CREATE TABLE renewed (conversation TEXT PRIMARY KEY, session TEXT UNIQUE);
CREATE INDEX outbox_chat ON outbox (channel, chat, failed);
"""
REQUEST, LETTER = TypeAdapter(TurnRequest), TypeAdapter(Letter)
_POSTED = "SELECT number, channel, letter, since, attempts, due, failed, error FROM outbox"


@dataclass(frozen=True)
class Posted:
    """A letter in the outbox. Times are Unix seconds. One that has `failed` waits for a person."""

    number: int
    channel: str
    letter: Letter
    since: float
    attempts: int
    due: float
    failed: bool
    error: str


@dataclass(frozen=True)
class Waiting:
    """`restarts` is how many starts have found it first in its session."""

    request: TurnRequest
    account: str
    restarts: int
    restored: bool


class Mailbox:
    """One thread does all its work, so calls take effect in the order that they were made."""

    def __init__(self, home: Path, clock: Clock) -> None:
        self.file, self._clock = home / "gateway" / "mailbox.db", clock
        self._thread = ThreadPoolExecutor(1, "mailbox")
        self._db: sqlite3.Connection | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await asyncio.wrap_future(self._thread.submit(self._close))
        self._thread.shutdown()

    async def has_seen(self, id: str) -> bool:
        return bool(await self._rows("SELECT 1 FROM seen WHERE id = ?", id))

    async def receive(
        self,
        id: str,
        request: TurnRequest | None,
        reply: tuple[str, Letter] | None = None,
        account: str = "",
    ) -> bool:
        """False if the message has been seen."""

        def work(db: sqlite3.Connection) -> bool:
            if new := db.execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", (id, now)).rowcount:
                if request:
                    row = id, request.session, REQUEST.dump_json(request), account
                    columns = "id, session, request, account"
                    db.execute(f"INSERT INTO inbox ({columns}) VALUES (?, ?, ?, ?)", row)
                if reply:
                    _post(db, *reply, now)
            return bool(new)

        now = self._now()
        return await self._run(work)

    async def amend(self, request: TurnRequest) -> None:
        query = "UPDATE inbox SET request = ? WHERE id = ?"
        await self._rows(query, REQUEST.dump_json(request), request.id)

    async def answer(self, id: str, reply: tuple[str, Letter] | None = None) -> None:
        """The request leaves the inbox as its reply enters the outbox, and only once."""

        def work(db: sqlite3.Connection) -> None:
            if db.execute("DELETE FROM inbox WHERE id = ?", (id,)).rowcount and reply:
                _post(db, *reply, now)

        now = self._now()
        await self._run(work)

    async def unanswered(self) -> list[Waiting]:
        """Call it once, at a start."""
        firsts = "SELECT min(number) FROM inbox GROUP BY session"
        await self._rows(f"UPDATE inbox SET restarts = restarts + 1 WHERE number IN ({firsts})")
        query = "SELECT request, account, restarts, restored FROM inbox ORDER BY number"
        return await self._run(
            lambda db: [Waiting(REQUEST.validate_json(e[0]), *e[1:]) for e in db.execute(query)]
        )

    async def post(self, channel: str, letter: Letter) -> None:
        now = self._now()
        await self._run(lambda db: _post(db, channel, letter, now))

    async def chats_with_letters(self, channel: str) -> list[str]:
        query = "SELECT DISTINCT chat FROM outbox WHERE channel = ? AND NOT failed"
        return [chat for (chat,) in await self._rows(query, channel)]

    async def next_letter(self, channel: str, chat: str) -> Posted | None:
        query = f"{_POSTED} WHERE channel = ? AND chat = ? AND failed = 0 ORDER BY number LIMIT 1"
        return next(iter(await self._letters(query, channel, chat)), None)

    async def holds(self, channel: str, chat: str, key: str) -> bool:
        """Whether that letter's text has yet to arrive."""
        letters = await self._letters(f"{_POSTED} WHERE channel = ? AND chat = ?", channel, chat)
        return any(each.letter.key == key for each in letters)

    async def letters(self) -> list[Posted]:
        return await self._letters(f"{_POSTED} ORDER BY number")

    async def update(self, posted: Posted) -> None:
        await self._rows(
            "UPDATE outbox SET (letter, since, attempts, due, failed, error) = (?, ?, ?, ?, ?, ?) "
            "WHERE number = ?",
            *(LETTER.dump_json(posted.letter), posted.since, posted.attempts, posted.due),
            *(posted.failed, posted.error, posted.number),
        )

    async def remove(self, number: int) -> None:
        await self._rows("DELETE FROM outbox WHERE number = ?", number)

    async def session_of(self, conversation: str) -> str:
        """A conversation's session has its name, until `/new` gives it another."""
        rows = await self._rows("SELECT session FROM renewed WHERE conversation = ?", conversation)
        return rows[0][0] if rows else conversation

    async def renew(self, session: str, mark: str) -> None:
        """The same mark gives the same new session, so this may be repeated."""

        def work(db: sqlite3.Connection) -> None:
            query = "SELECT conversation FROM renewed WHERE session = ?"
            (name,) = db.execute(query, (session,)).fetchone() or (session,)
            db.execute("REPLACE INTO renewed VALUES (?, ?)", (name, f"{name[:NAME_KEPT]}~{mark}"))

        await self._run(work)

    async def counts(self) -> dict[str, int]:
        inbox = "(SELECT count(*) FROM inbox)"
        (row,) = await self._rows(f"SELECT {inbox}, total(NOT failed), total(failed) FROM outbox")
        return dict(zip(("inbox", "outbox", "failed"), map(int, row), strict=True))

    async def forget_old_ids(self) -> None:
        query = "DELETE FROM seen WHERE at < ? AND id NOT IN (SELECT id FROM inbox)"
        await self._rows(query, self._now() - SEEN_SECONDS)

    def _now(self) -> float:
        return self._clock.now().timestamp()

    async def _rows(self, query: str, *values: object) -> list[Any]:
        return await self._run(lambda db: db.execute(query, values).fetchall())

    async def _letters(self, query: str, *values: object) -> list[Posted]:
        return await self._run(lambda db: list(map(_posted, db.execute(query, values))))

    async def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def transaction() -> T:
            self._db = self._db or self._open()
            with self._db as db:
                return work(db)

        try:
            # Shielded, or a cancelled caller would take its write out of the queue.
            return await asyncio.shield(asyncio.wrap_future(self._thread.submit(transaction)))
        except (sqlite3.Error, OSError, ValidationError) as error:
            code = getattr(error, "sqlite_errorname", "")
            if isinstance(error, ValidationError) or code.startswith(DAMAGED):
                text = tr(
                    "The mailbox {file} is damaged. Stop the gateway and move the file away: "
                    "a new one is made, without the messages that were waiting.",
                    file=self.file,
                )
                raise RavenError(text) from error
            text = tr(
                "The mailbox {file} cannot be used: {why}. Check the disk and the file's rights.",
                file=self.file,
                why=error,
            )
            raise RavenError(text) from error

    def _close(self) -> None:
        if self._db:
            self._db.close()

    def _open(self) -> sqlite3.Connection:
        open_private(self.file, "ab").close()
        db = sqlite3.connect(self.file)
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON"
        )
        if not (found := db.execute("PRAGMA user_version").fetchone()[0]):
            db.executescript(f"BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT")
        elif found != FORMAT:
            db.close()
            raise RavenError(
                tr("{file} was written by a newer Raven. Upgrade to open it.", file=self.file)
            )
        if not (mark := self.file.with_name(ORIGINAL)).exists():
            self._distrust_the_past(db)
            open_private(mark, "ab").close()
        return db

    def _distrust_the_past(self, db: sqlite3.Connection) -> None:
        """What waited at the time of a backup has most likely been answered since."""
        why = tr("It came back with a backup, and may have been sent already.")
        with db:
            db.execute("UPDATE inbox SET restored = 1")
            db.execute("UPDATE outbox SET failed = 1, error = ? WHERE NOT failed", (why,))
            # A channel's restored position brings later messages again. The former home knew them.
            for former in self.file.parents[1].glob("backups/home-*/gateway/mailbox.db"):
                with suppress(sqlite3.Error), closing(sqlite3.connect(former)) as old:
                    seen = old.execute("SELECT id, at FROM seen")
                    db.executemany("INSERT OR IGNORE INTO seen VALUES (?, ?)", seen)


def _post(db: sqlite3.Connection, channel: str, letter: Letter, now: float) -> None:
    row = channel, letter.chat, LETTER.dump_json(letter), now
    db.execute("INSERT INTO outbox (channel, chat, letter, since) VALUES (?, ?, ?, ?)", row)


def _posted(row: Any) -> Posted:
    number, channel, letter, since, attempts, due, failed, error = row
    return Posted(
        number, channel, LETTER.validate_json(letter), since, attempts, due, bool(failed), error
    )
