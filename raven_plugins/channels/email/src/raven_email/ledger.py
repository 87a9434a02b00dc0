"""What the channel keeps on disk: its place in the mailbox, and its threads."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from raven_email.heading import Heading
from raven_email.settings import Settings
from raven_email.trouble import Refused
from raven_kernel import Clock, RavenError, open_private, tr

FORMAT = 1
HOUR, DAY = 3600, 24 * 3600
KEPT_DAYS = 365
LONGEST_PAUSE = 600
BUSY_HOURS_A_DAY = 5
REPEATS, SHORT_ANSWER = 3, 30
MOST_REFERENCES = 20
SCHEMA = """
CREATE TABLE place (box TEXT PRIMARY KEY, validity, uid, began);
CREATE TABLE unread (box TEXT, uid, failing_since, due DEFAULT 0, PRIMARY KEY (box, uid));
CREATE TABLE mails (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE, person TEXT, chat TEXT, message_id TEXT,
    subject TEXT, ancestors TEXT, ours, at, echo TEXT);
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
            db.execute("DELETE FROM mails WHERE at < ?", (self._now() - KEPT_DAYS * DAY,))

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
        query = "SELECT chat FROM mails WHERE person = ? AND message_id = ? AND chat != ''"
        with self._open() as db:
            for ancestor in reversed(heading.ancestors):
                for (chat,) in db.execute(query, (heading.sender, ancestor)):
                    return str(chat)
        return None

    def enter(self, heading: Heading, chat: str, text: str, arrived: float, hourly: int) -> str:
        """A mail keeps the chat that it had first, or a copy could pass for a new message."""
        echo = sha256(ascii(text).encode()).hexdigest() if len(text) > SHORT_ANSWER else None
        with self._open() as db:
            if row := db.execute("SELECT chat FROM mails WHERE id = ?", (heading.id,)).fetchone():
                chat = row[0]
            else:
                query = (
                    "SELECT at, echo FROM mails WHERE person = ? AND at > ? AND NOT ours "
                    "AND chat != '' ORDER BY number DESC"
                )
                today = db.execute(query, (heading.sender, arrived - DAY)).fetchall()
                chat = "" if _is_a_loop(today, echo, arrived, hourly) else chat
                thread = Thread(heading.subject, heading.ancestors)
                ids = heading.id, heading.sender, chat, heading.message_id
                _add(db, ids, thread, ours=False, at=arrived, echo=echo)
        if not chat:
            text = tr(
                "{sender} writes as often or as alike as an autoresponder. See mails_per_hour",
                sender=heading.sender,
            )
            raise Refused(text)
        return chat

    def is_overtaken(self, heading: Heading, chat: str) -> bool:
        """Whether Raven has written in the chat since the mail that this one answers."""
        query = (
            "SELECT 1 FROM mails WHERE chat = ?1 AND ours AND number > "
            "(SELECT max(number) FROM mails WHERE chat = ?1 AND message_id = ?2)"
        )
        with self._open() as db:
            return any(db.execute(query, (chat, id)).fetchone() for id in heading.ancestors[-1:])

    def thread(self, chat: str) -> Thread:
        """For an answer to the person's last mail, or else to Raven's own."""
        query = (
            "SELECT subject, ancestors || ' ' || message_id FROM mails WHERE chat = ? "
            "ORDER BY ours, number DESC LIMIT 1"
        )
        with self._open() as db:
            row = db.execute(query, (chat,)).fetchone()
        return Thread(row[0], tuple(row[1].split())) if row else Thread()

    def has_sent(self, message_id: str) -> bool:
        with self._open() as db:
            return bool(db.execute("SELECT 1 FROM mails WHERE id = ?", (message_id,)).fetchone())

    def sent(self, message_id: str, person: str, chat: str, thread: Thread) -> None:
        with self._open() as db:
            _add(db, (message_id, person, chat, message_id), thread, ours=True, at=self._now())

    def forget(self, session: str) -> None:
        """A session is named after its chat. Ids stay, so that no mail is taken a second time."""
        if self._file.exists():
            with self._open() as db:
                named = "chat != '' AND instr(?, 'email:' || chat)"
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


def _is_a_loop(today: list[tuple[float, str]], echo: str | None, now: float, hourly: int) -> bool:
    """One mail without an answer ends a loop, so no bound has to hold for long."""
    repeated = echo is not None and [each for _, each in today[:REPEATS]] == [echo] * REPEATS
    this_hour = sum(at > now - HOUR for at, _ in today)
    return repeated or this_hour >= hourly or len(today) >= hourly * BUSY_HOURS_A_DAY


def _add(
    db: sqlite3.Connection,
    ids: tuple[str, str, str, str],
    thread: Thread,
    ours: bool,
    at: float,
    echo: str | None = None,
) -> None:
    ancestors = " ".join(thread.references[:1] + thread.references[1:][-MOST_REFERENCES:])
    row = *ids, thread.subject, ancestors, ours, at, echo
    db.execute("INSERT OR IGNORE INTO mails VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
