"""Drops a deleted session's name and words. What its turns changed can still be undone."""

import sqlite3
from contextlib import closing
from pathlib import Path

from raven_undo import notes
from raven_undo.journal import WAIT_SECONDS


def forget_session(home: Path, session: str) -> None:
    notes.drop(home, session)
    for file in (home / notes.STATE).glob("workspaces/*/journal.sqlite"):
        with closing(sqlite3.connect(file, timeout=WAIT_SECONDS, isolation_level=None)) as database:
            if _has_turns_of(database, session):
                database.execute("PRAGMA secure_delete = ON")
                database.execute(
                    "UPDATE turns SET session = '', text = '' WHERE session = ?", (session,)
                )


def _has_turns_of(database: sqlite3.Connection, session: str) -> bool:
    try:
        query = database.execute("SELECT 1 FROM turns WHERE session = ?", (session,))
        return bool(query.fetchall())
    except sqlite3.DatabaseError:  # a damaged record must not keep the others from being cleared
        return False
