"""What the times in the folders that are not covered tell of a turn. Read only at an undo."""

import os
import time
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from raven_undo.ignores import REPOSITORIES
from raven_undo.tree import join, printable

MAX_SECONDS = 5
TICK_SECONDS = 0.02
"""How far a file's times may lag behind the clock."""


class Span(NamedTuple):
    began: float
    ended: float

    @property
    def earliest(self) -> float:
        return self.began - TICK_SECONDS

    def holds(self, moment: float) -> bool:
        return self.earliest <= moment <= self.ended


class Folder(NamedTuple):
    """When names last came or went in a folder, and when each of its entries last changed."""

    listed: float
    entries: list[float]


class Traces:
    """Of one folder that is not covered, with all that it holds."""

    def __init__(self, root: bytes, path: bytes) -> None:
        self.name = f"{printable(path)}/"
        self._top = join(root, path)
        self.is_repository = os.fsdecode(self._top).endswith(REPOSITORIES)

    def may_have_changed(self, span: Span) -> bool:
        return self._folders is None or any(
            span.holds(moment) for listed, entries in self._folders for moment in (listed, *entries)
        )

    def may_have_lost_a_name(self, span: Span) -> bool:
        return self._folders is None or any(each.listed >= span.earliest for each in self._folders)

    def lost_a_name(self, span: Span) -> bool:
        """A folder's names changed, and nothing in it is new."""
        return any(
            span.holds(listed) and max(entries, default=0) < span.earliest
            for listed, entries in self._folders or ()
        )

    @cached_property
    def _folders(self) -> list[Folder] | None:
        """`None` if there are too many to read."""
        deadline, folders = time.monotonic() + MAX_SECONDS, []
        for folder in self._walk():
            if time.monotonic() > deadline:
                return None
            folders.append(folder)
        return folders

    def _walk(self) -> Iterator[Folder]:
        waiting = [self._top]
        while waiting:
            folder = waiting.pop()
            try:
                with os.scandir(folder) as listing:
                    entries = list(listing)
                waiting += [each.path for each in entries if each.is_dir(follow_symlinks=False)]
                listed = os.lstat(folder).st_mtime
                if self.is_repository and folder == self._top:  # even `git status` writes here
                    listed, entries = 0, [each for each in entries if each.name != b"index"]
                yield Folder(
                    listed, [each.stat(follow_symlinks=False).st_ctime for each in entries]
                )
            except OSError:
                continue
