"""Opens regular files only, replaces them atomically, and puts failures into words."""

import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from itertools import islice

from raven_kernel import RavenError, ToolError, english

MAX_NAMES_COMPARED = 5000
_LOCKS = tuple(threading.Lock() for _ in range(64))


@contextmanager
def explained(verb: str, path: str) -> Iterator[None]:
    """Inside it, an error's message is a clause, which is completed here."""
    try:
        yield
    except (OSError, RavenError) as error:
        reason = english(error.strerror if isinstance(error, OSError) else error)
        stop = "" if reason.endswith("?") else "."
        raise ToolError(f"Cannot {verb} {path}: {reason}{stop}") from None


def existing(real: str) -> os.stat_result:
    try:
        return os.lstat(real)
    except FileNotFoundError:
        raise ToolError(f"it does not exist{_near_name(real)}") from None


def regular(real: str) -> os.stat_result:
    status = existing(real)
    if stat.S_ISDIR(status.st_mode):
        raise ToolError("it is a folder; list_dir shows what it holds")
    if stat.S_ISLNK(status.st_mode):
        raise ToolError("it is a link that leads in a circle")
    if not stat.S_ISREG(status.st_mode):
        raise ToolError("it is a pipe, socket or device, not a regular file")
    return status


def open_file(real: str) -> FileIO:
    """Neither waits nor follows, should the file have become a pipe or a link since it was seen."""
    return FileIO(real, opener=_open_at_once)


def lock(real: str) -> threading.Lock:
    """Held from reading a file to replacing it, so that no change in this process is lost."""
    return _LOCKS[hash(real.casefold()) % len(_LOCKS)]


def writable(real: str) -> os.stat_result:
    status = regular(real)
    # Replacing a file needs only the folder's permission, and root needs none.
    if not (status.st_mode & 0o222 and os.access(real, os.W_OK)):
        raise ToolError("it is read-only")
    return status


def replace(real: str, content: bytes, old: os.stat_result | None) -> None:
    from shutil import copystat

    folder = os.path.dirname(real)
    try:
        os.makedirs(folder, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise ToolError("one of the folders in its path is a file") from None
    temporary = os.path.join(folder, f".raven-{os.urandom(8).hex()}.tmp")
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            if old:
                for owner in (-1, old.st_uid):  # the group may be ours to give, and the owner not
                    with suppress(OSError):
                        os.fchown(descriptor, owner, old.st_gid)
                copystat(real, temporary)
                os.utime(descriptor)
            os.fsync(descriptor)
        os.replace(temporary, real)
    except BaseException:
        os.unlink(temporary)
        raise


def printable(name: str) -> str:
    """A file's name on one line, with undecodable bytes as escapes."""
    text = os.fsencode(name).decode(errors="backslashreplace")
    return text.replace("\n", r"\n").replace("\r", r"\r")


def _open_at_once(real: str, flags: int) -> int:
    return os.open(real, flags | os.O_NONBLOCK | os.O_NOFOLLOW)


def _near_name(real: str) -> str:
    from difflib import get_close_matches

    folder, name = os.path.split(real)
    while not os.path.lexists(folder):
        folder, name = os.path.split(folder)
    with suppress(OSError), os.scandir(folder) as entries:
        names = {each.name.casefold(): each.name for each in islice(entries, MAX_NAMES_COMPARED)}
        for near in get_close_matches(name.casefold(), names, n=1):
            return f". Did you mean {printable(names[near])} in place of {printable(name)}?"
    return ""
