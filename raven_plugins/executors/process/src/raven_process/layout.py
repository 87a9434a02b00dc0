"""An `Access`, held against what is on the disk."""

import os
import stat
from collections.abc import Iterator

from raven_kernel import Access, Level, ToolError


class Layout:
    """`places` exist, and each differs from the one around it. Outer ones come first.

    `unheld` are guarded paths in a writable place that are missing or lead through a link, so
    that there is nothing to mount on.
    """

    def __init__(self, access: Access) -> None:
        self.places: dict[str, Level] = {"/": access.level("/")}
        self.unheld: list[str] = []
        self._modes: dict[str, int] = {"/": stat.S_IFDIR}
        wanted = dict(access.places)
        if access.network:  # often a link into /run
            resolver = os.path.realpath("/etc/resolv.conf")
            wanted |= {resolver: "read"} if access.level(resolver) == "none" else {}
        for path, level in sorted(wanted.items()):
            if level == (around := self.level(path)):
                continue
            if self.mode(path) and not stat.S_ISLNK(self.mode(path)):
                self.places[path] = level
            elif around == "write":
                self.unheld.append(path)
            elif level == "write":
                raise ToolError(f"{path} does not exist. Ask to write in a folder that does.")

    def level(self, path: str) -> Level:
        while path not in self.places:
            path = parent(path)
        return self.places[path]

    def mode(self, path: str) -> int:
        """0 if it is missing, or if its way leads through anything but folders."""
        if path not in self._modes:
            try:
                self._modes[path] = os.lstat(path).st_mode if self.is_folder(parent(path)) else 0
            except OSError:
                self._modes[path] = 0
        return self._modes[path]

    def is_folder(self, path: str) -> bool:
        return stat.S_ISDIR(self.mode(path))

    def guards(self) -> list[str]:
        """The places that are carved out of a writable one."""
        return [path for path in self.places if path != "/" and self.level(parent(path)) == "write"]

    def pins(self) -> list[str]:
        """The writable folders that would take a guarded place along if they were renamed."""
        above = {folder for guard in self.guards() for folder in parents(guard)}
        return sorted(f for f in above if f not in self.places and self.level(f) == "write")


def parent(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def parents(path: str) -> Iterator[str]:
    while path != "/":
        yield (path := parent(path))


def within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(os.path.join(folder, ""))
