"""What the channel keeps on disk: its place in the mailbox, and its threads."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from raven_email.heading import Heading
from raven_email.loops import DAY, Fate, Past, fate_of
from raven_email.settings import Settings
from raven_kernel import Clock, RavenError, open_private, tr

FORMAT = 1
KEPT_DAYS = 365
LONGEST_PAUSE = 600
SHORT_ANSWER = 30
MOST_REFERENCES = 20
SCHEMA = """
CREATE TABLE place (box TEXT PRIMARY KEY, validity, uid, began);
CREATE TABLE unread (box TEXT, uid, failing_since, due DEFAULT 0, PRIMARY KEY (box, uid));
CREATE TABLE mails (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE, person TEXT, chat TEXT, message_id TEXT,
    subject TEXT, ancestors TEXT, fate TEXT, at, echo TEXT);
CREATE TABLE signatures (person TEXT, digest TEXT, at, PRIMARY KEY (person, digest));
CREATE INDEX mails_person ON mails (person, at);
CREATE INDEX mails_message_id ON mails (person, message_id);
CREATE INDEX mails_chat ON mails (chat);
CREATE INDEX mails_at ON mails (at);
"""


@dataclass(frozen=True)
class Place:
    """Each mail up to `uid` is done, or listed as unread. `began` is the first start."""

    validity: int
    uid: int
    began: float


@dataclass(frozen=True)
class Thread:
    subject: str = ""
    references: tuple[str, ...] = ()


class Ledger:
    """Its methods block, and any thread may call them."""

    def __init__(self, home: Path, settings: Settings, clock: Clock) -> None:
        self._file, self._clock = home / "gateway" / "email.db", clock
        self._box = f"{settings.imap.username} {settings.imap_host} {settings.folder}"

    def place(self) -> Place | None:
        with self._open() as db:
            query = "SELECT validity, uid, began FROM place WHERE box = ?"
            return next((Place(*row) for row in db.execute(query, (self._box,))), None)

    def advance(self, place: Place, unread: Iterable[int], anew: bool = False) -> None:
        with self._open() as db:
            if anew:
                db.execute("DELETE FROM unread WHERE box = ?", (self._box,))
            rows = ((self._box, uid) for uid in unread)
            db.executemany("INSERT OR IGNORE INTO unread (box, uid) VALUES (?, ?)", rows)
            row = self._box, place.validity, place.uid, place.began
            db.execute("REPLACE INTO place VALUES (?, ?, ?, ?)", row)
            for table in ("mails", "signatures"):
                db.execute(f"DELETE FROM {table} WHERE at < ?", (self._now() - KEPT_DAYS * DAY,))

    def unread(self) -> list[int]:
        with self._open() as db:
            query = "SELECT uid FROM unread WHERE box = ? AND due <= ? ORDER BY uid"
            return [uid for (uid,) in db.execute(query, (self._box, self._now()))]

    def done(self, uid: int) -> None:
        with self._open() as db:
            db.execute("DELETE FROM unread WHERE box = ? AND uid = ?", (self._box, uid))

    def put_off(self, uid: int) -> float:
        """Gives how long the mail has been failing, which is also how long it now waits."""
        now, where = self._now(), "WHERE box = ? AND uid = ?"
        with self._open() as db:
            query = f"SELECT coalesce(max(failing_since), ?) FROM unread {where}"
            since: float = db.execute(query, (now, self._box, uid)).fetchone()[0]
            row = since, now + min(now - since, LONGEST_PAUSE), self._box, uid
            db.execute(f"UPDATE unread SET failing_since = ?, due = ? {where}", row)
        return now - since

    def chat_of(self, heading: Heading) -> str | None:
        """The thread that it continues. Only the sender's own threads are looked at."""
        query = "SELECT chat FROM mails WHERE person = ? AND message_id = ?"
        with self._open() as db:
            for ancestor in reversed(heading.ancestors):
                for (chat,) in db.execute(query, (heading.sender, ancestor)):
                    return str(chat)
        return None

    def enter(
        self, heading: Heading, chat: str, text: str, arrived: float, hourly: int
    ) -> tuple[str, Fate]:
        """A mail keeps the chat and fate that it had first, or a copy could pass for a new one."""
        echo = _digest(text) if len(text) > SHORT_ANSWER else None
        with self._open() as db:
            for row in db.execute("SELECT chat, fate FROM mails WHERE id = ?", (heading.id,)):
                return row[0], row[1]
            query = "SELECT at, fate, echo FROM mails WHERE person = ? AND at > ? ORDER BY -number"
            today = [Past(*row) for row in db.execute(query, (heading.sender, arrived - DAY))]
            fate = "taken" if text == "/stop" else fate_of(today, echo, arrived, hourly)
            ids = heading.id, heading.sender, chat, heading.message_id
            _add(db, ids, Thread(heading.subject, heading.ancestors), fate, arrived, echo)
        return chat, fate

    def note_signature(self, person: str, lines: str) -> None:
        with self._open() as db:
            row = person, _digest(lines), self._now()
            db.execute("REPLACE INTO signatures VALUES (?, ?, ?)", row)

    def knows_signature(self, person: str, lines: str) -> bool:
        with self._open() as db:
            query = "SELECT 1 FROM signatures WHERE person = ? AND digest = ?"
            return bool(db.execute(query, (person, _digest(lines))).fetchone())

    def is_overtaken(self, heading: Heading, chat: str) -> bool:
        """Whether Raven has written in the chat since the mail that this one answers."""
        query = (
            "SELECT 1 FROM mails WHERE chat = ?1 AND fate = 'sent' AND number > "
            "(SELECT max(number) FROM mails WHERE chat = ?1 AND message_id = ?2)"
        )
        with self._open() as db:
            return any(db.execute(query, (chat, id)).fetchone() for id in heading.ancestors[-1:])

    def thread(self, chat: str) -> Thread:
        """For an answer to the person's last mail, or else to Raven's own."""
        query = (
            "SELECT subject, ancestors || ' ' || message_id FROM mails WHERE chat = ? "
            "ORDER BY fate = 'sent', number DESC LIMIT 1"
        )
        with self._open() as db:
            row = db.execute(query, (chat,)).fetchone()
        return Thread(row[0], tuple(row[1].split())) if row else Thread()

    def has_sent(self, message_id: str) -> bool:
        with self._open() as db:
            return bool(db.execute("SELECT 1 FROM mails WHERE id = ?", (message_id,)).fetchone())

    def sent(self, message_id: str, person: str, chat: str, thread: Thread) -> None:
        with self._open() as db:
            _add(db, (message_id, person, chat, message_id), thread, "sent", self._now())

    def forget(self, session: str) -> None:
        """A session is named after its chat. Ids stay, so that no mail is taken a second time."""
        if self._file.exists():
            with self._open() as db:
                named = "instr(?, 'email:' || chat)"
                db.execute(f"UPDATE mails SET subject = '', echo = NULL WHERE {named}", (session,))

    def _now(self) -> float:
        return self._clock.now().timestamp()

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        if not self._file.exists():
            open_private(self._file, "ab").close()
        with closing(sqlite3.connect(self._file, timeout=30)) as db, db:
            db.execute("PRAGMA secure_delete = ON")
            db.execute("BEGIN IMMEDIATE")
            if not (found := db.execute("PRAGMA user_version").fetchone()[0]):
                for statement in f"{SCHEMA} PRAGMA user_version = {FORMAT}".split(";"):
                    db.execute(statement)
            elif found != FORMAT:
                raise RavenError(
                    tr("{file} was written by a newer Raven. Upgrade to open it.", file=self._file)
                )
            yield db


def _digest(text: str) -> str:
    return sha256(ascii(text.split()).encode()).hexdigest()


def _add(
    db: sqlite3.Connection,
    ids: tuple[str, str, str, str],
    thread: Thread,
    fate: Fate,
    at: float,
    echo: str | None = None,
) -> None:
    ancestors = " ".join(thread.references[:1] + thread.references[1:][-MOST_REFERENCES:])
    row = *ids, thread.subject, ancestors, fate, at, echo
    db.execute("INSERT OR IGNORE INTO mails VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
