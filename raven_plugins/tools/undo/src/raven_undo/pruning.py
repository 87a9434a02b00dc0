"""Keeps the record small: by the count of turns, by age, and by size."""

import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from raven_undo import notes
from raven_undo.journal import Journal
from raven_undo.tree import DIGEST_LENGTH

if TYPE_CHECKING:
    from raven_undo import Settings

DAY = 24 * 3600
SWEEP_AFTER_GROWTH = 1.25


def prune(journal: Journal, home: Path, settings: "Settings") -> None:
    now = time.time()
    oldest = now - settings.keep_days * DAY
    _keep_turns(journal, settings.keep_turns, oldest)
    # Finding the copies that nothing needs reads every row, so it is not done at each turn.
    swept = journal.fact("swept")
    if swept and now < swept["time"] + DAY and _size(journal) < swept["size"] * SWEEP_AFTER_GROWTH:
        return
    _drop_unused_copies(journal)
    turns = settings.keep_turns
    while turns > 1 and _size(journal) > 2 * journal.scope().max_bytes:
        turns //= 2
        _keep_turns(journal, turns, oldest)
        _drop_unused_copies(journal)
    journal.set_fact("swept", {"time": now, "size": _size(journal)})
    _delete_old_files(journal.folder, home, oldest)


def _keep_turns(journal: Journal, count: int, oldest: float) -> None:
    """Only turns with changes count, so that those without cannot crowd them out."""
    journal.sql(
        """DELETE FROM turns WHERE NOT running AND (time < ? OR time <= (
            SELECT time FROM turns WHERE EXISTS (SELECT 1 FROM changes WHERE turn = id)
            ORDER BY time DESC LIMIT 1 OFFSET ?))""",
        (oldest, count),
    )


def _drop_unused_copies(journal: Journal) -> None:
    journal.sql(
        """DELETE FROM copies WHERE digest NOT IN
        (SELECT substr(state, :end) FROM seen UNION ALL SELECT substr(old, :end) FROM changes)""",
        {"end": -DIGEST_LENGTH},
    )


def _size(journal: Journal) -> int:
    pages, free, size = (
        journal.sql(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * size)


def _delete_old_files(own: Path, home: Path, oldest: float) -> None:
    """Workspaces that are no longer used, what undos set aside, and notes that nobody took."""
    workspaces = [each for each in own.parent.iterdir() if each != own]
    for path in (*own.parent.glob("*/kept/*"), *workspaces, *notes.folder(home).glob("*")):
        with suppress(OSError):  # another Raven may be at the same work
            if path.stat().st_mtime >= oldest:
                continue
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
