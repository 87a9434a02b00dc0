"""Guards what no mount can: paths that do not exist yet, and links.

What a command has put there is moved away when it ends. It is not deleted, since the user may
have made it meanwhile.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from raven_kernel import Process
from raven_process.layout import Layout, parent, parents

MAX_CONFIG_BYTES = 65_536
# What `git init`, `git clone` and a first commit set. None of it names a program.
HARMLESS_GIT_SETTINGS = {
    "core": "repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode"
    "|symlinks|autocrlf|sparsecheckout|sparsecheckoutcone",
    "extensions": "objectformat|refstorage|worktreeconfig",
    "user": "name|email",
    "remote": "url|fetch|tagopt|promisor|partialclonefilter",
    "branch": "remote|merge|rebase",
    "commit": "gpgsign",
    "index": "sparse",
}


class Watch:
    def __init__(self, layout: Layout, home: Path) -> None:
        self._layout, self._shelf = layout, home / "set-aside"
        self._missing: list[str] = []
        self._links: dict[str, str] = {}
        for path in layout.unheld:
            ways = (path, *parents(path))
            nearest = next(each for each in ways if layout.mode(each))
            if layout.is_folder(nearest):
                self._missing.append(path)
            elif os.path.islink(nearest):
                self._links[nearest] = os.readlink(nearest)

    def check(self) -> str:
        """Mends what has changed, and says so. The command must have ended."""
        notes: list[str] = []
        folders = {"/"}
        for path in (*self._missing, *self._links):
            try:
                notes += self._mend(path, folders)
            except OSError as error:
                notes.append(f"{path} is guarded, but could not be checked: {error.strerror}")
        return "".join(f"\n[{note}.]" for note in notes)

    def _mend(self, path: str, folders: set[str]) -> Iterator[str]:
        found = self._first_obstacle(path, folders)
        if target := self._links.get(path):
            if found == path and os.path.islink(path) and os.readlink(path) == target:
                return
            yield self._set_aside(found) if found else f"The link {path} was put back"
            os.makedirs(parent(path), exist_ok=True)
            os.symlink(target, path)
        elif not found:
            return
        elif found != path:  # git follows a `.git` file as it does a link
            if os.path.islink(found) or found.endswith("/.git"):
                yield self._set_aside(found)
        elif os.path.islink(path) or "/.git/" not in path:
            yield self._set_aside(path)
        else:
            yield from self._mend_gits(path)

    def _first_obstacle(self, path: str, folders: set[str]) -> str | None:
        """The path, if it exists, or else the link or file that stands in its way."""
        if parent(path) not in folders:
            for folder in reversed([*parents(path)]):
                if folder in folders:
                    continue
                if os.path.islink(folder) or not os.path.isdir(folder):
                    return folder if os.path.lexists(folder) else None
                if os.lstat(folder).st_mode != self._layout.mode(folder):
                    _open_up(folder)
                folders.add(folder)
        return path if os.path.lexists(path) else None

    def _mend_gits(self, path: str) -> Iterator[str]:
        name = os.path.basename(path)
        if name == "hooks" and os.path.isdir(path):
            _open_up(path)
            hooks = (hook for hook in os.listdir(path) if not hook.endswith(".sample"))
            yield from (self._set_aside(f"{path}/{hook}") for hook in hooks)
        elif name.startswith("config") and os.path.isfile(path):
            with open(path, "rb") as file:
                text = file.read(MAX_CONFIG_BYTES).decode("latin-1")
            kept = "".join(_harmless(text))
            if kept != text or len(text) == MAX_CONFIG_BYTES:
                yield f"{self._set_aside(path)}, and its plain settings were kept"
                with open(path, "xb") as new:
                    new.write(kept.encode("latin-1"))
        else:
            yield self._set_aside(path)

    def _set_aside(self, path: str) -> str:
        self._shelf.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.path.isdir(path) and not os.path.islink(path):
            _open_up(path)
        moved = shutil.move(path, tempfile.mkdtemp(dir=self._shelf))
        return f"A command needs to ask before it writes {path}. It was moved to {moved}"


class Watched:
    """A process whose watch is checked once it has ended."""

    def __init__(self, process: Process, watch: Watch) -> None:
        self._process = process
        self._watch: Watch | None = watch
        self._notes = ""

    def take_output(self) -> str:
        notes, self._notes = self._notes, ""
        return self._process.take_output() + notes

    async def wait(self) -> int:
        code = await self._process.wait()
        await self.stop()
        return code

    async def stop(self) -> None:
        try:
            await self._process.stop()
        finally:
            if watch := self._watch:
                self._watch, self._notes = None, watch.check()


def _open_up(folder: str) -> None:
    """A command can lock a folder of the user's, to hide or hold what it has put there."""
    status = os.lstat(folder)
    if status.st_uid == os.getuid() and status.st_mode & 0o700 != 0o700:
        os.chmod(folder, status.st_mode | 0o700)


def _harmless(config: str) -> Iterator[str]:
    keys = None
    for line in re.findall(r".*\n", config):
        if header := re.fullmatch(r'\[(\w+)( "[^"\\]*")?\]\n', line):
            keys = HARMLESS_GIT_SETTINGS.get(header[1].lower())
            yield line if keys else ""
        elif keys and re.fullmatch(rf"(?ia)\t({keys}) = (?!.*::)[^\\\r]*\n", line):
            yield line
