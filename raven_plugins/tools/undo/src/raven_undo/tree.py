"""The workspace on disk. Paths are relative bytes, and no link on their way is ever followed.

What is at a path is a state, in one string:

    ""                  nothing
    "file MODE DIGEST"  and "link 0 DIGEST", whose content is its target
    "folder MODE"
    "other STAMP"       a file of which there is no copy: ignored, too large, secret or unreadable
    "unwatched"         a folder that is not looked into
    "unknown"           what a turn left there was not seen
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

ABSENT, UNWATCHED, UNKNOWN = "", "unwatched", "unknown"
DIGEST_LENGTH = 32
OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
NO_WAY = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)

stamp_fields = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino")


def stamp(status: os.stat_result) -> int:
    """A number that changes when the file does."""
    return hash(stamp_fields(status))


def uncopied(status: os.stat_result) -> str:
    return UNWATCHED if stat.S_ISDIR(status.st_mode) else f"other {stamp(status)}"


def kind(state: str) -> str:
    return state.partition(" ")[0]


def mode(state: str) -> int:
    return int(state.split()[1], 8)


def is_covered(state: str) -> bool:
    return kind(state) in ("file", "link", "folder")


def join(folder: bytes, name: bytes) -> bytes:
    return folder + b"/" + name if folder else name


def ancestors(path: bytes) -> Iterator[bytes]:
    while path := path.rpartition(b"/")[0]:
        yield path


def printable(path: bytes) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in os.fsdecode(path))


class Change(NamedTuple):
    path: bytes
    old: str
    new: str

    @property
    def name(self) -> str:
        is_folder = kind(self.old or self.new) in ("folder", UNWATCHED)
        return printable(self.path) + "/" * is_folder


class Tree:
    def __init__(self, root: Path, max_file_bytes: float) -> None:
        self.root = os.fsencode(root)
        self.max_file_bytes = max_file_bytes

    @contextmanager
    def parent(self, path: bytes) -> Iterator[tuple[int, bytes]]:
        """The open folder that holds a path, and the name in it."""
        *folders, name = path.split(b"/")
        descriptor = os.open(self.root, OPEN_FOLDER)
        try:
            for folder in folders:
                outer, descriptor = descriptor, os.open(folder, OPEN_FOLDER, dir_fd=descriptor)
                os.close(outer)
            yield descriptor, name
        finally:
            os.close(descriptor)

    def look(self, path: bytes, *, copy: bool = True) -> tuple[str, bytes | None]:
        """A path's state, and its content if it has one that may be copied."""
        try:
            with self.parent(path) as (folder, name):
                status = os.lstat(name, dir_fd=folder)
                try:
                    return self._read(folder, name, status) if copy else (uncopied(status), None)
                except PermissionError:
                    return uncopied(status), None
        except OSError as error:
            if error.errno in (*NO_WAY, errno.ENAMETOOLONG):
                return ABSENT, None
            if isinstance(error, PermissionError):
                return UNKNOWN, None
            raise

    def has_exactly(self, path: bytes) -> bool:
        """A disk that ignores case, as a Mac's does, also answers to other spellings."""
        for each in (path, *ancestors(path)):
            with self.parent(each) as (folder, _):
                if os.fsdecode(os.path.basename(each)) not in os.listdir(folder):
                    return False
        return True

    def _read(self, folder: int, name: bytes, status: os.stat_result) -> tuple[str, bytes | None]:
        bits = stat.S_IMODE(status.st_mode)
        if stat.S_ISDIR(status.st_mode):
            return f"folder {bits:o}", None
        if stat.S_ISLNK(status.st_mode):
            label, content = "link 0", os.readlink(name, dir_fd=folder)
        elif stat.S_ISREG(status.st_mode) and status.st_size <= self.max_file_bytes:
            with open(open_to_read(name, folder), "rb", buffering=0) as file:
                label, content = f"file {bits:o}", file.readall()
        else:
            return uncopied(status), None
        return f"{label} {sha256(content).hexdigest()[:DIGEST_LENGTH]}", content


def open_to_read(name: bytes, folder: int | None = None) -> int:
    """Neither follows a link nor waits for a pipe."""
    return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
