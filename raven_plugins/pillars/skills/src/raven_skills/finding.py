"""Finds the skills below a folder. A file is read again only when it has changed."""

import os
import stat
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from raven_kernel import tr
from raven_skills.skill import SPELLINGS, Skill, invalid, read_skill_file

MAX_DEPTH = 5
MAX_FOLDERS = 10_000
MAX_WORKSPACE_FOLDERS = 2000
MAX_STRANGE_BYTES = 50_000_000
STRANGERS = ("workspace", "download")

Memory = dict[tuple[str, str], tuple[object, Skill]]


@dataclass
class Search:
    """One look at the disk. `earlier` is what the last one `read`.

    The `closed` real folders are not for a stranger's skills, even where they lie in a workspace.
    """

    earlier: Memory = field(default_factory=dict)
    closed: Sequence[str] = ()
    read: Memory = field(default_factory=dict)
    linked: list[str] = field(default_factory=list)
    _seen: set[str] = field(default_factory=set)
    _strange_bytes: int = 0

    def below(self, top: str, source: str, allowed: Sequence[str]) -> Iterator[Skill]:
        """Links may lead only into the `allowed` real folders. Skills have their real paths."""
        waiting = deque([(top, True, 0)])
        for _ in range(MAX_WORKSPACE_FOLDERS if source == "workspace" else MAX_FOLDERS):
            if not waiting:
                return
            if self._strange_bytes > MAX_STRANGE_BYTES:
                break
            path, is_link, depth = waiting.popleft()
            real = os.path.realpath(path) if is_link else path
            if real in self._seen or self._is_closed(real, source):
                continue
            if is_link and not _within(real, allowed):
                yield _astray(path, real, source)
                continue
            self._seen.add(real)
            if is_link and source not in STRANGERS:
                self.linked.append(real)
            if skill := self._skill_in(real, source, allowed):
                self._strange_bytes += len(skill.body) * (source in STRANGERS)
                yield skill
            # A stray SKILL.md in a skills folder must not hide the skills beside it.
            if depth < MAX_DEPTH and (not skill or (depth == 0 and top.endswith("/skills"))):
                waiting += [(each.path, each.is_symlink(), depth + 1) for each in _folders(real)]
        if waiting:
            yield invalid(Path(top), source, tr("It holds too much. Not all was searched."))

    def _is_closed(self, real: str, source: str) -> bool:
        return source in STRANGERS and _within(real, self.closed)

    def _skill_in(self, folder: str, source: str, allowed: Sequence[str]) -> Skill | None:
        for name in SPELLINGS:
            with suppress(OSError):
                status = os.lstat(path := f"{folder}/{name}")
                break
        else:
            return None
        if stat.S_ISLNK(status.st_mode):
            # Only Markdown, or a repository could have the .env beside it sent to the vendor.
            real = os.path.realpath(path)
            is_open = _within(real, allowed) and not self._is_closed(real, source)
            if not (is_open and real.lower().endswith(".md")):
                return _astray(folder, real, source)
            if source not in STRANGERS:
                self.linked.append(real)
            return read_skill_file(Path(path), source)
        stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        known = self.earlier.get((path, source))
        if not known or known[0] != stamp:
            known = (stamp, read_skill_file(Path(path), source))
        self.read[path, source] = known
        return known[1]


def _folders(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        found = [
            each
            for each in entries
            if not each.name.startswith((".", "node_modules", "__"))
            and (os.path.isdir(each) if each.is_symlink() else each.is_dir())
        ]
        return sorted(found, key=lambda each: each.name)
    return []


def _within(real: str, folders: Sequence[str]) -> bool:
    return f"{real}/".startswith(tuple(os.path.join(each, "") for each in folders))


def _astray(folder: str, real: str, source: str) -> Skill:
    if source in STRANGERS:
        why = tr("It links to {path}, which it may not read. Put a copy there.", path=real)
    else:
        why = tr(
            "It links to {path}, which is not allowed. Add that folder to plugins.places.readable.",
            path=real,
        )
    return invalid(Path(folder), source, why)
