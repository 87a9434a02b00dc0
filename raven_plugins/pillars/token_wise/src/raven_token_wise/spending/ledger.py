"""The ledger's file: SQLite, shared by all the processes of one home."""

import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from raven_kernel import RavenError, Usage, open_private, tr
from raven_prices import list_cost
from raven_token_wise.spending.entries import Amount, Entry, Root, Scope, session_account

FORMAT = 1
BUSY_SECONDS = 3
PRICED_AT_ONCE = 500
COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_INSERT = f"""INSERT INTO calls VALUES (
    NULL, :at, :day, :turn, :session, :root_turn, :root_session, :budget, :origin, :purpose, :model,
    :outcome, :{", :".join(COUNTS)}, :hour_cache, :cost, :pending)"""
_SUMS = ("calls", "unpriced", "cost", *COUNTS)
_ANONYMISE = f"""INSERT INTO totals
    SELECT day, '', origin, purpose, model, outcome, {", ".join(_SUMS)}
    FROM totals WHERE root_session = ?
    ON CONFLICT DO UPDATE SET {", ".join(f"{each} = {each} + excluded.{each}" for each in _SUMS)}"""


class LedgerError(RavenError):
    pass


class Ledger:
    """For one thread. The file is opened, and made, when it is first needed."""

    def __init__(self, home: Path) -> None:
        self.file = home / "usage" / "ledger.db"
        self._connection: sqlite3.Connection | None = None

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[sqlite3.Connection]:
        """Inside another, it is part of that one."""
        if self._connection and self._connection.in_transaction:
            yield self._connection
            return
        try:
            self._connection = self._connection or self._open()
            with self._connection as db:
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield db
        except (sqlite3.Error, OSError, OverflowError) as error:
            self.close()
            text = tr(
                "The usage ledger {file} cannot be used: {why}. Check the disk and the file's "
                "rights. If it is damaged, move it away, and counting starts again from zero.",
                file=self.file,
                why=error,
            )
            raise LedgerError(text) from error

    def add(self, entry: Entry) -> int:
        """Gives the call's number."""
        root = entry.root
        own = {"root_turn": root.turn, "root_session": root.session, "budget": root.budget}
        with self.transaction() as db:
            db.execute("INSERT OR IGNORE INTO roots VALUES (?, ?, ?, ?, ?)", (entry.turn, *root))
            return db.execute(_INSERT, vars(entry) | own).lastrowid or 0

    def root_of(self, turn: str) -> Root | None:
        with self.transaction(write=False) as db:
            row = db.execute("SELECT * FROM roots WHERE turn = ?", (turn,)).fetchone()
        return Root(*row[1:]) if row else None

    def spent(self, account: str) -> Amount:
        query = "SELECT dollars, tokens FROM accounts WHERE name = ?"
        with self.transaction(write=False) as db:
            return Amount(*db.execute(query, (account,)).fetchone() or ())

    def held(self, account: str, now: float) -> Amount:
        query = """SELECT total(dollars), ifnull(sum(tokens), 0) FROM holds
            WHERE ? IN (turn, session, day) AND until > ?"""
        with self.transaction(write=False) as db:
            return Amount(*db.execute(query, (account, now)).fetchone())

    def hold(self, name: str, until: float, accounts: Mapping[Scope, str], amount: Amount) -> None:
        row = (name, until, accounts["turn"], accounts["session"], accounts["day"], *amount)
        with self.transaction() as db:
            db.execute("INSERT INTO holds VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def release(self, name: str, now: float) -> None:
        """Also what a killed process has left."""
        with self.transaction() as db:
            db.execute("DELETE FROM holds WHERE id = ? OR until <= ?", (name, now))

    def has_pending(self) -> bool:
        with self.transaction(write=False) as db:
            return bool(db.execute("SELECT id FROM calls WHERE pending LIMIT 1").fetchone())

    def price_pending(self) -> None:
        """The list is consulted outside the transaction, so other processes do not wait for it."""
        query = f"SELECT id, at, model, hour_cache, {', '.join(COUNTS)} FROM calls WHERE pending"
        while True:
            with self.transaction(write=False) as db:
                rows = db.execute(query).fetchmany(PRICED_AT_ONCE)
            if not rows:
                return
            costs = [
                (list_cost(model, Usage(*counts), datetime.fromtimestamp(at, UTC), hour=hour), n)
                for n, at, model, hour, *counts in rows
            ]
            with self.transaction() as db:
                update = "UPDATE calls SET cost = ?, pending = 0 WHERE id = ? AND pending"
                db.executemany(update, costs)

    def forget(self, session: str) -> None:
        """The name goes, and the amounts stay: they were spent."""
        budget = session_account(session)
        with self.transaction() as db:
            db.execute(_ANONYMISE, (session,))
            db.execute("DELETE FROM totals WHERE root_session = ?", (session,))
            db.execute("DELETE FROM accounts WHERE name = ?", (budget,))
            db.execute("UPDATE roots SET session = '', budget = '' WHERE budget = ?", (budget,))
            db.execute(
                "UPDATE calls SET root_session = '', budget = '' WHERE budget = ?", (budget,)
            )
            db.execute("UPDATE calls SET session = '' WHERE session = ?", (session,))

    def _open(self) -> sqlite3.Connection:
        # Closing any handle of a file drops the locks that the process has on it.
        if not self.file.exists():
            open_private(self.file, "ab").close()
        db = sqlite3.connect(self.file, timeout=BUSY_SECONDS, isolation_level=None)
        try:
            for pragma in (
                "synchronous = NORMAL",
                "secure_delete = ON",
                "wal_autocheckpoint = 4000",
            ):
                db.execute(f"PRAGMA {pragma}")
            deadline = time.monotonic() + BUSY_SECONDS
            while not (found := db.execute("PRAGMA user_version").fetchone()[0]):
                _create(db, deadline)
            if found != FORMAT:
                text = tr(
                    "The usage ledger {file} has the format {found}, which needs a newer Raven.",
                    file=self.file,
                    found=found,
                )
                raise LedgerError(text)
        except BaseException:
            db.close()
            raise
        return db


@contextmanager
def opened(home: Path) -> Iterator[Ledger]:
    with closing(Ledger(home)) as ledger:
        yield ledger


def _create(db: sqlite3.Connection, deadline: float) -> None:
    schema = Path(__file__).with_name("schema.sql").read_text("utf-8")
    try:
        # A call changes a row on each of five pages, so small pages make it cheap.
        db.executescript(
            "PRAGMA page_size = 1024; PRAGMA journal_mode = WAL;"
            f"BEGIN IMMEDIATE; {schema} PRAGMA user_version = {FORMAT}; COMMIT"
        )
    except sqlite3.OperationalError as error:
        db.rollback()
        # Another process is making it too, and a change of journal does not wait its turn.
        raced = error.sqlite_errorname.startswith("SQLITE_BUSY") or "already exists" in str(error)
        if not raced or time.monotonic() > deadline:
            raise
        time.sleep(0.005)
