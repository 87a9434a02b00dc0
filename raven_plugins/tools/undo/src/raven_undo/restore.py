"""Puts back the last turn's changes. All that it replaces is set aside first."""

import errno
import os
import shutil
import stat
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

from raven_kernel import english, make_private_folder, open_private, phrase, tr
from raven_undo import blame, notes, sole_copies
from raven_undo.journal import Journal, UndoError
from raven_undo.report import Report
from raven_undo.traces import Span, Traces
from raven_undo.tree import (
    ABSENT,
    NO_WAY,
    OPEN_FOLDER,
    UNKNOWN,
    UNWATCHED,
    Change,
    is_covered,
    kind,
    mode,
    open_to_read,
    printable,
)

NAME_TAKEN = phrase("another file has its name")
CHANGED_SINCE = phrase("it was changed after the turn")


def undo_last_turn(
    home: Path, workspace: Path, asker: str | None = None, *, dry_run: bool = False
) -> Report:
    """The model hears of it in that turn's session, and in the `asker`'s."""
    report, journal = Report(dry_run), Journal(home, workspace)
    if not journal.folder.exists():
        return report
    with closing(journal), journal.transaction():
        if blame.settle_the_dead(journal):
            raise UndoError(tr("A turn is still at work in this workspace. Stop it or let it end."))
        root, unwatched = os.fsencode(workspace), journal.unwatched()
        # Raven's home is among the secret places, and changes in every turn.
        folders = [Traces(root, path) for path in unwatched if not journal.scope().hides(path)]
        query = "SELECT id, session, text, began, time, commands, overlapped, gap FROM turns"
        for row in journal.sql(f"{query} ORDER BY time DESC").fetchall():
            turn, session, text, began, time, commands, overlapped, gap = row
            changes, span = journal.changes(turn), Span(began, time)
            if changes or gap:
                report.unwatched = [f"{printable(path)}/" for path in unwatched if commands]
                break
            if touched := [each.name for each in folders if each.may_have_changed(span)]:
                report.unwatched, report.unseen = touched, True
                break
            report.passed_over += 1
        else:
            return report
        when = datetime.fromtimestamp(time).astimezone().isoformat(timespec="seconds")
        report.turn = {"id": turn, "session": session, "text": text, "time": when}
        report.gap, report.overlapped = gap or None, bool(overlapped)
        spared = sole_copies.find(root, changes, folders if commands else [], span)
        Restorer(journal, report, spared).put_back(changes)
        if not dry_run:
            journal.sql("DELETE FROM turns WHERE time >= ?", (time,))
            opening = f"The user undid the file changes of an earlier turn ({text!r})."
            for each in filter(None, {session, asker}):
                notes.leave(home, each, "\n".join([opening, *map(english, report.outcome())]))
    return report


class Restorer:
    def __init__(self, journal: Journal, report: Report, spared: dict[bytes, str]) -> None:
        self.journal, self.report, self.tree = journal, report, journal.tree()
        name = f"{datetime.now():%Y%m%d-%H%M%S}-{os.urandom(3).hex()}"
        self.kept = journal.folder / "kept" / name
        self.spared = spared
        self.left: dict[Change, str] = {}

    def put_back(self, changes: list[Change]) -> None:
        """`changes` are sorted, so a folder comes before what it holds."""
        due = [change for change in changes if self._is_due(change)]
        if not self.report.dry_run:
            self._each(self._unlock, due)
            self._each(self._clear, due[::-1])
            self._each(self._make, due)
            self._each(self._set_folder_mode, due[::-1])
            for change in self.left:
                if kind(change.old) in ("file", "link"):
                    with open_private(self._place("earlier", change.path), "wb") as file:
                        file.write(self.journal.content(change.old))
        for change in due:
            if change not in self.left:
                (self.report.restored if change.old else self.report.removed).append(change.name)
        self.report.left = {change.name: reason for change, reason in sorted(self.left.items())}

    def _is_due(self, change: Change) -> bool:
        path, old, new = change
        uncopied = kind(new) in ("other", UNWATCHED)
        if (old and not is_covered(old)) or (uncopied and (not old or new == UNWATCHED)):
            self.report.not_covered.append(change.name)
            return False
        now = self.tree.look(path)[0]
        if new == ABSENT and is_covered(now) and not self.tree.has_exactly(path):
            now = ABSENT
        if now == old:
            return False
        if new == UNKNOWN:
            self.left[change] = tr("Raven did not see how the turn left it")
        elif (self.tree.look(path, copy=False)[0] if uncopied else now) != new:
            self.left[change] = tr(CHANGED_SINCE)
        elif path in self.spared:
            self.left[change] = self.spared[path]
        return change not in self.left

    def _each(self, step: Callable[[Change, int, bytes], None], changes: list[Change]) -> None:
        for change in changes:
            if change in self.left:
                continue
            try:
                with self.tree.parent(change.path) as (folder, name):
                    step(change, folder, name)
            except OSError as error:
                if error.errno not in NO_WAY:
                    why = (error.strerror or str(error)).lower()
                    self.left[change] = tr(NAME_TAKEN) if why == NAME_TAKEN else why
                elif step == self._make and change.old:  # until then, its folder may be to come
                    self.left[change] = tr("its folder is gone, or is now a link")

    def _unlock(self, change: Change, folder: int, name: bytes) -> None:
        """The turn may have made a folder read-only."""
        if kind(change.new) == "folder" and not mode(change.new) & stat.S_IWUSR:
            _chmod_folder(folder, name, mode(change.new) | stat.S_IWUSR)

    def _clear(self, change: Change, folder: int, name: bytes) -> None:
        if kind(change.new) == "folder":
            if kind(change.old) != "folder":
                os.rmdir(name, dir_fd=folder)
        elif change.new != ABSENT:
            self._set_aside(change.path, folder, name)
            if kind(change.old) not in ("file", "link"):  # those are replaced in one step
                os.unlink(name, dir_fd=folder)

    def _make(self, change: Change, folder: int, name: bytes) -> None:
        old = change.old
        if kind(old) == "folder" and kind(change.new) != "folder":
            os.mkdir(name, 0o700, dir_fd=folder)
        if kind(old) not in ("file", "link"):
            return
        if change.new == ABSENT and os.access(name, os.F_OK, dir_fd=folder):
            raise OSError(errno.EEXIST, NAME_TAKEN)
        temporary = f".raven-{os.urandom(8).hex()}.tmp"
        try:
            if kind(old) == "link":
                os.symlink(self.journal.content(old), temporary, dir_fd=folder)
            else:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with open(os.open(temporary, flags, 0o600, dir_fd=folder), "wb") as file:
                    file.write(self.journal.content(old))
                    file.flush()
                    _give_to_owner(file.fileno(), folder, name)
                    os.fchmod(file.fileno(), mode(old))
            os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temporary, dir_fd=folder)

    def _set_folder_mode(self, change: Change, folder: int, name: bytes) -> None:
        if kind(change.old) == "folder":
            _chmod_folder(folder, name, mode(change.old))

    def _set_aside(self, path: bytes, folder: int, name: bytes) -> None:
        place = self._place("replaced", path)
        if stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
            os.symlink(os.readlink(name, dir_fd=folder), place)
            return
        with open(open_to_read(name, folder), "rb") as source, open_private(place, "xb") as copy:
            shutil.copyfileobj(source, copy)

    def _place(self, group: str, path: bytes) -> Path:
        place = self.kept / group / os.fsdecode(path)
        make_private_folder(place.parent)
        self.report.kept_in = os.fspath(self.kept)
        return place


def _give_to_owner(descriptor: int, folder: int, name: bytes) -> None:
    """Run as root, undo must not take a file away from its user."""
    with suppress(OSError):
        there = os.access(name, os.F_OK, dir_fd=folder)
        status = os.lstat(name if there else b".", dir_fd=folder)
        os.fchown(descriptor, status.st_uid, status.st_gid)


def _chmod_folder(folder: int, name: bytes, bits: int) -> None:
    descriptor = os.open(name, OPEN_FOLDER, dir_fd=folder)
    try:
        os.fchmod(descriptor, bits)
    finally:
        os.close(descriptor)
