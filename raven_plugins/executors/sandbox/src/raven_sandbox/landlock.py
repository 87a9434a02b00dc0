"""Runs a command under Landlock, which needs no namespaces but can only allow, never carve out."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from raven_kernel import Access, Command, Level, Process, Raven, Turn, tr
from raven_places import Places
from raven_process import Layout, parents, shell, spawn
from raven_sandbox import restrict, seccomp
from raven_sandbox.backend import Unavailable, probe, with_temp

# The versions of Landlock that first restrict these.
TRUNCATION, SIGNALS, SOCKET_FILES = 3, 6, 9

EXECUTE, WRITE_FILE, READ_FILE, LIST, TRUNCATE, CONNECT = 1, 2, 4, 8, 1 << 14, 1 << 16
MAKE_DEVICES = 1 << 6 | 1 << 11
ALL_UP_TO_TRUNCATE = (1 << 15) - 1
FOR_FILES = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | CONNECT
SCOPES = 0b11  # abstract sockets and signals
RIGHTS: dict[Level, int] = {
    "none": 0,
    "read": EXECUTE | READ_FILE | LIST,
    "write": ALL_UP_TO_TRUNCATE & ~MAKE_DEVICES,
}
# Landlock itself keeps a command from other processes' memory and environment in /proc.
SYSTEM: dict[str, Level] = {
    "/proc": "read",
    "/dev": "none",
    **{f"/dev/{name}": "write" for name in ("null", "zero", "full", "random", "urandom")},
}


class Landlock:
    def __init__(self, raven: Raven) -> None:
        self._raven, self._git_is_open = raven, False
        self._version = restrict.version()
        if self._version < TRUNCATION:
            raise Unavailable(tr("it needs Linux 6.2 or later, with Landlock turned on"))
        probe([*self._launcher({"/": RIGHTS["read"]}, network=False), "/bin/sh", "-c", ":"])

    def upholds_policy(self) -> bool:
        """Git must make files beside `.git/config`, and whoever can do that can replace it."""
        turn = Turn(self._raven, self._raven.request(""))
        self._git_is_open = any(map(_is_gits, Layout(Places.of(turn).access()).guards()))
        return self._version >= SIGNALS and not self._git_is_open

    async def start(self, command: Command, layout: Layout, temp: str) -> Process:
        places: dict[str, Level] = {**layout.places, **SYSTEM, temp: "write"}
        for guard in filter(_is_gits, layout.guards()) if self._git_is_open else ():
            if places[guard] == "read":
                del places[guard]
        above = {folder for path in places for folder in _narrowed_by(path, places)}
        rules = dict(_rules("/", Access(places), above))
        for path, level in places.items():
            rules |= _rules(path, Access(places), above) if path not in rules else ()
            if command.access.network and level != "none" and stat.S_ISSOCK(layout.mode(path)):
                rules[path] |= CONNECT
        program = [*self._launcher(rules, command.access.network), shell(), "-c", command.line]
        return await spawn(program, command.folder, with_temp(command.environment, temp))

    def _launcher(self, rules: dict[str, int], network: bool) -> list[str]:
        sockets = self._version >= SOCKET_FILES
        handled = ALL_UP_TO_TRUNCATE | CONNECT * sockets
        families = seccomp.INTERNET * network + seccomp.UNIX * sockets
        return [
            *(os.path.realpath(sys.executable), "-I", "-S", str(Path(restrict.__file__))),
            *(str(handled), str(SCOPES * (self._version >= SIGNALS))),
            seccomp.program(families, namespaces=False).hex(),
            *(
                f"{rights & handled & (-1 if os.path.isdir(path) else FOR_FILES)}:{path}"
                for path, rights in rules.items()
                if rights
            ),
            "--",
        ]


def _is_gits(path: str) -> bool:
    return "/.git/" in f"{path}/"


def _narrowed_by(path: str, places: dict[str, Level]) -> Iterator[str]:
    """The folders above it whose rights it must not inherit."""
    access = Access(places)
    return (each for each in parents(path) if RIGHTS[access.level(each)] & ~RIGHTS[places[path]])


def _rules(path: str, access: Access, above: set[str]) -> Iterator[tuple[str, int]]:
    """A folder above a narrower place passes its rights to each of its other entries."""
    rights = RIGHTS[access.level(path)]
    if path not in above:
        yield path, rights
        return
    inner = (level for place, level in access.places.items() if path in parents(place))
    yield path, LIST if "none" in inner else RIGHTS["read"]
    with suppress(OSError), os.scandir(path) as entries:
        for entry in entries:
            if not entry.is_symlink():
                yield from _rules(entry.path, access, above)
