"""Finds the files under a folder that a search may see."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Protocol

from raven_files.disk import open_file
from raven_files.jobs import Job
from raven_files.patterns import Rules

MAX_IGNORE_BYTES = 262_144

Entry = os.DirEntry[str]
Ignores = tuple[Rules, ...]
"""The nearest .gitignore comes first."""


class Bounds(Protocol):
    def searches_skip(self, real: str) -> bool:
        """Whether to pass this file or folder by."""

    def follow(self, link: str) -> str | None:
        """Where a link leads, if it is to be followed."""

    def contains(self, real: str) -> bool:
        """Whether a folder above the top, and in no repository, lends its .gitignore."""


class Walk:
    def __init__(self, policy: Bounds, job: Job) -> None:
        self._policy = policy
        self._job = job
        self.ignored = 0
        self.unreadable: dict[str, str] = {}

    def files(self, top: str) -> Iterator[tuple[str, str]]:
        """Each regular file's path and real path, in order. No link to a folder is followed."""
        waiting = self._children(top, self._inherited(top), named=True)
        while waiting:
            self._job.check()
            entry, ignores = waiting.pop()
            if entry.is_symlink():
                if (real := self._policy.follow(entry.path)) and os.path.isfile(real):
                    yield entry.path, real
            elif entry.is_file():
                yield entry.path, entry.path
            elif entry.is_dir():
                try:
                    waiting += self._children(entry.path, ignores)
                except TimeoutError:  # a kind of OSError, but it comes from a pattern
                    raise
                except OSError as error:
                    self.unreadable[entry.path] = error.strerror or str(error)

    def _children(
        self, folder: str, ignores: Ignores, named: bool = False
    ) -> list[tuple[Entry, Ignores]]:
        """The last name first."""
        with os.scandir(folder) as found:
            entries = {entry.name: entry for entry in found}
        if entries.pop(".git", None):  # a repository within another has its own rules
            ignores = ()
        if ".gitignore" in entries:
            ignores = (*_ignore_file(folder), *ignores)
        ordered = [entries[name] for name in sorted(entries, reverse=True)]
        kept = [each for each in ordered if not self._is_ignored(each, ignores)]
        if named and not kept:  # a folder that is ignored whole was asked for all the same
            kept, ignores = ordered, ()
        skips = self._policy.searches_skip
        self.ignored += sum(not skips(each.path) for each in {*ordered} - {*kept})
        return [(each, ignores) for each in kept if not skips(each.path)]

    def _is_ignored(self, entry: Entry, ignores: Ignores) -> bool:
        self._job.check()
        path = entry.path + "/" * entry.is_dir(follow_symlinks=False)
        for rules in ignores:
            if (verdict := rules.verdict(path)) is not None:
                return verdict
        return False

    def _inherited(self, top: str) -> Ignores:
        """From the folders above, up to the repository's root, or else to the workspace."""
        above: list[str] = []
        folder = top
        while not os.path.lexists(os.path.join(folder, ".git")):
            if folder == "/":
                above = list(filter(self._policy.contains, above))
                break
            above.append(folder := os.path.dirname(folder))
        return tuple(rules for folder in above for rules in _ignore_file(folder))


def _ignore_file(folder: str) -> Ignores:
    with suppress(OSError), open_file(os.path.join(folder, ".gitignore")) as file:
        content = file.read(MAX_IGNORE_BYTES) or b""
        return (Rules(folder, content.decode("utf-8-sig", "surrogateescape").splitlines()),)
    return ()
