"""Records one turn: a file tool's path before and after, and the workspace around commands."""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING

from raven_kernel import Turn, tr
from raven_places import Places
from raven_undo import blame, pulse
from raven_undo.journal import Journal, Scope, UndoError
from raven_undo.lookout import MIN_FILES, Lookout
from raven_undo.pruning import prune
from raven_undo.scan import Scan
from raven_undo.tree import ABSENT, UNKNOWN, ancestors

if TYPE_CHECKING:
    from raven_undo import Settings

MAX_TEXT = 60


class Recorder:
    """Its steps run in threads, which a cancelled turn leaves behind: hence the lock."""

    def __init__(self, turn: Turn, settings: "Settings") -> None:
        self._turn, self._settings = turn, settings
        self._id = turn.request.id
        self._journal = Journal(turn.raven.home, turn.workspace)
        self._lock = threading.Lock()
        self._pulse: pulse.Pulse | None = None
        self._lookout: Lookout | None = None
        self._commands_at: int | None = None
        self._over = False
        self._failure = ""
        self.writing: dict[bytes, str] = {}
        """The paths that the running file tool may change, and their states before it."""

    def before_write(self, given: str) -> None:
        real = Places.of(self._turn).resolve(given) or os.sep
        path = os.fsencode(os.path.relpath(real, self._turn.workspace))
        if path.partition(b"/")[0] not in (b".", b".."):
            self._step(lambda journal: self._begin_write(journal, path))

    def after_write(self) -> None:
        self._step(self._note_writes)

    def is_ready_for_commands(self) -> bool:
        """Whether it has begun them, and no other Raven has written to the record since."""
        return self._commands_at is not None and self._commands_at == self._journal.others_writes()

    def before_command(self) -> None:
        self._step(self._begin_command)

    def finish(self) -> None:
        try:
            self._step(self._end, last=True)
        finally:
            self._journal.close()
            self._stop_looking()
            if self._pulse:
                self._pulse.stop()

    def _stop_looking(self) -> None:
        if self._lookout:
            self._lookout.close()

    def _begin_write(self, journal: Journal, path: bytes) -> None:
        scan = Scan(journal, blame.suspect(journal))
        missing = [each for each in reversed([*ancestors(path)]) if scan.folder(each) == ABSENT]
        for each in (path, *missing):
            self.writing[each] = scan.one(each)
            journal.record(self._id, each, self.writing[each], UNKNOWN, written=True)

    def _begin_command(self, journal: Journal) -> None:
        self._commands_at = journal.others_writes()
        if (other := blame.suspect(journal)) == self._id:
            return
        if other:
            journal.sql("UPDATE turns SET overlapped = 1 WHERE id IN (?, ?)", (other, self._id))
        self._stop_looking()
        self._lookout = Lookout() if journal.count_files() >= MIN_FILES else None
        blame.catch_up(journal, lookout=self._lookout)
        gap = off["reason"] if (off := journal.fact("off")) else None
        journal.sql(
            "UPDATE turns SET commands = 1, time = ?, gap = coalesce(?, gap) WHERE id = ?",
            (time.time(), gap, self._id),
        )

    def _end(self, journal: Journal) -> None:
        self._note_writes(journal)
        if blame.suspect(journal) == self._id:
            blame.catch_up(journal, lookout=self._lookout)
        if self._failure:
            journal.sql("UPDATE turns SET gap = ? WHERE id = ?", (self._failure, self._id))
        journal.end(self._id, time.time())
        prune(journal, self._turn.raven.home, self._settings)

    def _note_writes(self, journal: Journal) -> None:
        scan = Scan(journal, None)
        writing, self.writing = self.writing, {}
        for path, old in writing.items():
            journal.record(self._id, path, old, scan.one(path))

    def _step(self, work: Callable[[Journal], None], *, last: bool = False) -> None:
        """Do some work in the journal. Raises what the person should be told, once."""
        with self._lock:
            if self._over:
                return
            self._over, journal = last, self._journal
            try:
                with journal.transaction():
                    self._enter(journal)
                    work(journal)
                    if news := (off := journal.fact("off")) and not off["told"]:
                        journal.set_fact("off", {**off, "told": True})
            except UndoError as error:
                self._stop_looking()  # what it vouches for may not have been stored
                self._commands_at = None
                told, self._failure = self._failure, f"recording failed: {error.__cause__}"
                if told:
                    return
                raise
            if news:
                text = tr(
                    "Undo is off for commands here: {why}. "
                    "What the file tools change can still be undone.",
                    why=journal.why_off or off["reason"],
                )
                raise UndoError(text)

    def _enter(self, journal: Journal) -> None:
        request = self._turn.request
        if not self._pulse:
            if journal.fact("scope") != (scope := asdict(self._scope())):
                journal.set_fact("scope", scope)
                journal.set_fact("off", None)
            if not blame.settle_the_dead(journal):
                pulse.forget_all(journal.folder)
            self._pulse = pulse.Pulse(journal.folder, self._id)
        else:
            blame.settle_the_dead(journal)
        text = "" if request.ephemeral else " ".join(request.text[:MAX_TEXT].split())
        journal.sql(
            """INSERT INTO turns (id, session, text, began, time)
            VALUES (:id, :session, :text, :now, :now)
            ON CONFLICT (id) DO UPDATE SET running = 1, commands = 0 WHERE NOT running""",
            {"id": self._id, "session": request.session, "text": text, "now": time.time()},
        )

    def _scope(self) -> Scope:
        settings = self._settings
        inside = os.path.join(self._turn.workspace, "").casefold()
        secret = (os.path.join(each, "") for each in Places.of(self._turn).unsearched)
        return Scope(
            sorted(each.removeprefix(inside) for each in secret if each.startswith(inside)),
            settings.max_files,
            settings.max_file_megabytes * 1e6,
            settings.max_megabytes * 1e6,
        )
