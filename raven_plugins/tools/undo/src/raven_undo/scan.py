"""Finds what has changed in a workspace since it was last seen, at one `lstat` a file."""

import os
import stat
import time
from array import array
from itertools import islice
from typing import NamedTuple

from raven_kernel import tr
from raven_undo.ignores import Ignores
from raven_undo.journal import Journal
from raven_undo.lookout import Identity, Lookout
from raven_undo.tree import (
    ABSENT,
    NO_WAY,
    OPEN_FOLDER,
    UNKNOWN,
    UNWATCHED,
    ancestors,
    is_covered,
    join,
    kind,
    stamp,
    stamp_fields,
)

MAX_SECONDS = 20
FILES_PER_LOOK_AT_CLOCK = 200
MAX_DEPTH = 100
MAX_IGNORED_FILE_BYTES = 1_000_000
SECOND = 10**9


class TooLarge(Exception):
    """Says which limit the workspace is past."""


class Suspect(NamedTuple):
    """A path that may have changed. `fresh`: it was not watched before, so nobody is blamed."""

    path: bytes
    status: os.stat_result | None
    old: str
    fresh: bool


class Scan:
    """Brings the journal up to date, and puts the changes down to `turn`, if there is one.

    What changed after `until` cannot be that turn's own work: its Raven was dead by then.
    """

    def __init__(self, journal: Journal, turn: str | None, until: float | None = None) -> None:
        self.journal, self.turn, self.until = journal, turn, until
        self.scope, self.tree = journal.scope(), journal.tree()
        self.ignores = Ignores(self.tree.root)
        self.started = time.time_ns()
        self.deadline = time.monotonic() + MAX_SECONDS
        self.files = self.next_look_at_clock = 0
        self.lookout: Lookout | None = None
        self.quiet: frozenset[Identity] = frozenset()
        self.suspects: list[Suspect] = []
        self.missing: set[bytes] = set()
        self.unwatched: set[bytes] = set()
        self.listings: dict[bytes, tuple[int, bytes, bytes, bytes, bool]] = {}

    def everything(self, lookout: Lookout | None = None) -> None:
        """Counts and weighs before it copies, so that a huge workspace is given up early."""
        self.lookout, self.quiet = lookout, lookout.quiet() if lookout else frozenset()
        self.listings = {row[0]: row[1:] for row in self.journal.sql("SELECT * FROM listings")}
        query = "SELECT path FROM changes WHERE turn = ? AND written"
        for (path,) in self.journal.sql(query, (self.turn,)).fetchall():
            self.one(path, watched=True)  # it may lie in a folder that is not looked into
        root = os.open(self.tree.root, OPEN_FOLDER)
        try:
            self._walk(root, b"", fresh=False)
            if self.quiet and any(_is_linked(each.status) for each in self.suspects if each.status):
                # Its other names may be in any folder, and no event came from there.
                self.quiet, self.lookout, self.suspects, self.files = frozenset(), None, [], 0
                self._walk(root, b"", fresh=False)
        finally:
            os.close(root)
        copies, weight = [], 0
        for suspect in self.suspects:
            copies.append(copy := self._may_copy(suspect))
            if copy and suspect.status and suspect.status.st_size <= self.scope.max_file_bytes:
                weight += suspect.status.st_size
            if weight > self.scope.max_bytes:
                raise TooLarge(
                    tr("more than {most:,g} MB to copy", most=self.scope.max_bytes / 1000000.0)
                )
        for suspect, copy in zip(self.suspects, copies, strict=True):
            self._update(suspect, copy=copy)

    def one(self, path: bytes, *, watched: bool = False) -> str:
        """Bring one path up to date, ignored or not, and return its state."""
        return self._update(self._suspect(path, watched), copy=not self.scope.hides(path))

    def folder(self, path: bytes) -> str:
        """The same for a folder on the way to a path. An ignored one stays unwatched."""
        suspect = self._suspect(path, watched=False)
        copy = kind(suspect.old) == "folder" or (
            suspect.old != UNWATCHED and not self.ignores.match(path, is_folder=True)
        )
        return self._update(suspect, copy=copy and not self.scope.hides(path))

    def _suspect(self, path: bytes, watched: bool) -> Suspect:
        watched = watched or all(self.journal.seen(each) != UNWATCHED for each in ancestors(path))
        return Suspect(path, None, self.journal.seen(path), not watched)

    def _walk(self, descriptor: int, folder: bytes, *, fresh: bool) -> None:
        for name, is_fresh in self._list(descriptor, folder, fresh):
            try:
                inner = os.open(name, OPEN_FOLDER, dir_fd=descriptor)
            except OSError as error:
                if error.errno in NO_WAY or isinstance(error, PermissionError):
                    continue
                raise
            try:
                self._walk(inner, join(folder, name), fresh=is_fresh)
            finally:
                os.close(inner)

    def _list(self, descriptor: int, folder: bytes, fresh: bool) -> list[tuple[bytes, bool]]:
        """Note a folder's suspects, and return the subfolders to look into."""
        own = os.fstat(descriptor)
        if self.lookout and not self.quiet:
            self.lookout.watch(descriptor, own)
        known: dict[bytes, int] = {}
        if listing := self.listings.get(folder):
            own_stamp, joined, stamps, subfolders, linked = listing
            names = joined.split(b"/") if joined else []
            try:
                # Nearly all of a scan's time is spent here, so `stamp` is spelt out.
                if own_stamp == hash(stamp_fields(own)):
                    unsure = names if linked or (own.st_dev, own.st_ino) not in self.quiet else ()
                    now = [hash(stamp_fields(os.lstat(name, dir_fd=descriptor))) for name in unsure]
                    if not unsure or array("q", now).tobytes() == stamps:
                        self._count(len(names))
                        return [(name, fresh) for name in subfolders.split(b"/") if name]
            except FileNotFoundError:
                pass
            known = dict(zip(names, array("q", stamps), strict=True))
        found = self._read_folder(descriptor)
        seen = self.journal.seen_in(folder)
        for name in seen.keys() - found.keys():
            self.missing.add(join(folder, name))
            self.suspects.append(Suspect(join(folder, name), None, seen[name], fresh))
        inner = []
        for name, status in found.items():
            suspect = Suspect(join(folder, name), status, seen.get(name, ABSENT), fresh)
            if stat.S_ISDIR(status.st_mode):
                self.suspects.append(suspect)
                if self._watches(suspect, descriptor, name):
                    inner.append((name, fresh or suspect.old == UNWATCHED))
                else:
                    self.unwatched.add(suspect.path)
            elif known.get(name) != stamp(status) or not suspect.old:
                self.suspects.append(suspect)
        self.journal.sql(
            "REPLACE INTO listings VALUES (?, ?, ?, ?, ?, ?)",
            (
                folder,
                self._settled_stamp(own),
                b"/".join(found),
                array("q", map(self._settled_stamp, found.values())).tobytes(),
                b"/".join(name for name, _ in inner),
                any(map(_is_linked, found.values())),
            ),
        )
        return inner

    def _read_folder(self, descriptor: int) -> dict[bytes, os.stat_result]:
        with os.scandir(descriptor) as listing:
            entries = list(islice(listing, self.scope.max_files + 1))
        self._count(len(entries))
        found = {}
        for entry in entries:
            try:
                found[os.fsencode(entry.name)] = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
        return found

    def _watches(self, suspect: Suspect, descriptor: int, name: bytes) -> bool:
        return (
            suspect.path.count(b"/") < MAX_DEPTH
            and os.access(name, os.R_OK | os.X_OK, dir_fd=descriptor)
            and self._may_copy(suspect)
        )

    def _may_copy(self, suspect: Suspect) -> bool:
        """What was covered once stays so, or a change to .gitignore could hide a change."""
        self._heed_time()
        path, status, old, _ = suspect
        if path in self.unwatched or self.scope.hides(path):
            return False
        is_folder = status is not None and stat.S_ISDIR(status.st_mode)
        if is_covered(old) and is_folder == (kind(old) == "folder"):
            return True
        is_small = status is None or status.st_size <= MAX_IGNORED_FILE_BYTES
        return not self.ignores.match(path, is_folder=is_folder, is_small=is_small)

    def _update(self, suspect: Suspect, *, copy: bool) -> str:
        self._heed_time()
        path, status, old, fresh = suspect
        # A disk that ignores case would still find a file of which only the case was changed.
        new, content = (ABSENT, None) if path in self.missing else self.tree.look(path, copy=copy)
        if new == old:
            return new
        self.journal.see(path, new, content)
        changes = [(path, old, new)]
        if kind(new) != "folder" and kind(old) in ("folder", UNWATCHED):
            held = self.journal.forget_under(path)
            if old != UNWATCHED:
                after = UNKNOWN if new == UNWATCHED else ABSENT
                changes += [(each, state, after) for each, state in held]
        if not self.turn or fresh:
            return new
        if old and not is_covered(old) and self.tree.look(path, copy=False)[0] == old:
            return new  # it has only come into view
        late = self.until is not None and new and self._changed_at(path, status) > self.until
        for each, before, after in changes:
            unsure = late and each == path and kind(new) != "folder"
            self.journal.record(self.turn, each, before, UNKNOWN if unsure else after)
        return new

    def _changed_at(self, path: bytes, status: os.stat_result | None) -> float:
        return (status or os.lstat(join(self.tree.root, path))).st_ctime

    def _settled_stamp(self, status: os.stat_result) -> int:
        """A file could change again within one tick of the disk's clock, and keep its stamp."""
        tick = SECOND // 20 if status.st_ctime_ns % SECOND else 2 * SECOND
        return stamp(status) if status.st_ctime_ns < self.started - tick else 0

    def _count(self, files: int) -> None:
        self.files += files
        if self.files > self.scope.max_files:
            raise TooLarge(tr("more than {most:,} files", most=self.scope.max_files))
        if self.files >= self.next_look_at_clock:
            self.next_look_at_clock = self.files + FILES_PER_LOOK_AT_CLOCK
            self._heed_time()

    def _heed_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise TooLarge(tr("more than can be read in {seconds} s", seconds=MAX_SECONDS))


def _is_linked(status: os.stat_result) -> bool:
    """A write through one hard link is not reported to the folders of the others."""
    return status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode)
