"""Whose a change is. What a scan finds goes to the running turn that last began a command."""

import time

from raven_kernel import english, tr
from raven_undo import pulse
from raven_undo.journal import Journal
from raven_undo.lookout import Lookout
from raven_undo.scan import Scan, TooLarge

RETRY_SECONDS = 24 * 3600


def suspect(journal: Journal) -> str | None:
    query = "SELECT id FROM turns WHERE running AND commands AND gap = '' ORDER BY time DESC"
    row = journal.sql(query).fetchone()
    return row[0] if row else None


def catch_up(journal: Journal, until: float | None = None, lookout: Lookout | None = None) -> None:
    """Scan the workspace, unless it is known to be too large."""
    if (off := journal.fact("off")) and time.time() < off["time"] + RETRY_SECONDS:
        return
    journal.sql("SAVEPOINT scan")
    try:
        Scan(journal, suspect(journal), until).everything(lookout)
    except (TooLarge, OSError) as error:
        journal.sql("ROLLBACK TO scan")
        if lookout:
            lookout.close()
        too_large = isinstance(error, TooLarge)
        journal.why_off = (
            tr("the workspace has {excess}", excess=error)
            if too_large
            else tr("it cannot be read: {why}", why=error)
        )
        reason = english(journal.why_off)
        told = bool(off and off["told"])
        journal.set_fact("off", {"reason": reason, "time": time.time() * too_large, "told": told})
        journal.sql("UPDATE turns SET gap = ? WHERE running AND commands", (reason,))
    else:
        if off:
            journal.set_fact("off", None)


def settle_the_dead(journal: Journal) -> int:
    """End the turns whose Raven was killed. Returns how many still run."""
    alive = 0
    for (turn,) in journal.sql("SELECT id FROM turns WHERE running ORDER BY time DESC").fetchall():
        if (death := pulse.time_of_death(journal.folder, turn)) is None:
            alive += 1
            continue
        if suspect(journal) == turn:
            catch_up(journal, until=death)
        journal.end(turn, death or time.time())
    return alive
