"""Runs a command in new namespaces, made by `bwrap`."""

import asyncio
import os
import re
import signal
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from itertools import takewhile

from raven_kernel import Command, Process, Raven, ToolError, tr
from raven_process import Child, Layout, parent, parents, shell, within
from raven_sandbox import seccomp
from raven_sandbox.backend import Unavailable, probe, with_temp

assert sys.platform == "linux"

SYSTEM_PROGRAM = "/usr/bin/bwrap"
ISOLATION = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")
OWN_MOUNTS = {"/dev": ["--dev", "/dev"], "/proc": ["--proc", "/proc"]}
GRACE_SECONDS = 1.5
# In a user namespace root's files seem to be nobody's, and OpenSSH then refuses to start.
SSH_SETTINGS = "/etc/ssh/ssh_config.d"


class Bubblewrap:
    def __init__(self, raven: Raven) -> None:
        seccomp.calls()
        self._program, self._shell = _find(os.path.realpath(raven.workspace)), shell()
        self._cache: str | None = os.path.realpath(
            os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        )
        self._known = frozenset(probe([self._program, "--help"]).split())
        plain = [self._program, *ISOLATION, "--ro-bind", "/", "/"]
        plain += [word for mount in OWN_MOUNTS.values() for word in mount]
        try:
            probe([*plain, *_overlay(self._cache), "/bin/sh", "-c", ":"])
        except Unavailable:  # overlays need bubblewrap 0.11, and the folder
            self._cache = None
            probe([*plain, "/bin/sh", "-c", ":"])

    def upholds_policy(self) -> bool:
        return True

    async def start(self, command: Command, layout: Layout, temp: str) -> Process:
        if self._program != SYSTEM_PROGRAM and layout.level(self._program) == "write":
            raise ToolError(f"The sandbox's own program, {self._program}, may not be writable.")
        network = command.access.network
        seen_temp = "/tmp" if layout.level("/tmp") == "none" else temp
        mounts = _mounts(layout, temp, seen_temp)
        if network and layout.level(SSH_SETTINGS) == "read" and layout.is_folder(SSH_SETTINGS):
            mounts[SSH_SETTINGS] = ["--tmpfs", SSH_SETTINGS]
        has_cache = self._mount_cache(mounts, layout)
        with ExitStack() as stack:
            handles = _hold_sources(mounts, layout, stack) if "--bind-fd" in self._known else []
            options = [*ISOLATION, *["--share-net"] * network]
            options += _in_order(mounts, layout, chmod="--chmod" in self._known)
            options += ["--chdir", os.path.realpath(command.folder)]
            # bwrap itself runs outside, so it must not get the likes of LD_LIBRARY_PATH.
            for pair in with_temp(command.environment, seen_temp, cache=not has_cache).items():
                options += ["--setenv", *pair]
            if "\0" in "".join(options):
                raise ToolError("A command's environment and paths may hold no NUL.")
            listed = _in_memory(os.fsencode("\0".join([*options, ""])), stack)
            # A read-only mount does not stop a connection to a socket in it.
            families = seccomp.INTERNET + (seccomp.UNIX if network else ())
            calls = _in_memory(seccomp.program(families, namespaces=True), stack)
            arguments = ["--args", str(listed), "--seccomp", str(calls), self._shell]
            return await self._spawn([*arguments, "-c", command.line], [listed, calls, *handles])

    def _mount_cache(self, mounts: dict[str, list[str]], layout: Layout) -> bool:
        """Whether the user's cache can be written, if only in seeming."""
        if not (cache := self._cache) or not layout.is_folder(cache):
            return False
        if layout.level(cache) == "read" and cache not in layout.guards():
            mounts[cache] = _overlay(cache)
            return True
        return layout.level(cache) == "write"

    async def _spawn(self, arguments: list[str], handles: list[int]) -> Process:
        heard, told = os.pipe()
        os.set_blocking(heard, False)
        child = Namespace(heard)
        try:
            await asyncio.get_running_loop().subprocess_exec(
                lambda: child,
                *(self._program, "--info-fd", str(told), *arguments),
                stdin=asyncio.subprocess.DEVNULL,
                stderr=asyncio.subprocess.STDOUT,
                pass_fds=(told, *handles),
                env={},
                start_new_session=True,
            )
        except BaseException:
            child.let_go()
            raise
        finally:
            os.close(told)
        return child


class Namespace(Child):
    """It needs no keeper: the kernel ends every process in it along with the first."""

    def __init__(self, info: int) -> None:
        super().__init__(info)
        self._info: int | None = info
        self._first: int | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.SubprocessTransport)
        self.transport = transport

    def let_go(self) -> None:
        if self._info is not None:
            with suppress(OSError, AttributeError):  # it has ended, or never began
                if self.transport.get_returncode() is None:
                    os.killpg(self.transport.get_pid(), signal.SIGKILL)
            with suppress(OSError):
                if found := re.search(rb'"child-pid": *(\d+)', os.read(self._info, 4096)):
                    self._first = int(found[1])
            self._info = None
        super().let_go()

    async def stop(self) -> None:
        await super().stop()
        if self._first:
            with suppress(OSError):  # also the time limit
                await _ended(self._first)
            self._first = None


async def _ended(pid: int) -> None:
    """A namespace's first process ends last."""
    loop, ended, handle = asyncio.get_running_loop(), asyncio.Event(), os.pidfd_open(pid)
    loop.add_reader(handle, ended.set)
    try:
        async with asyncio.timeout(GRACE_SECONDS):
            await ended.wait()
    finally:
        loop.remove_reader(handle)
        os.close(handle)


def _find(workspace: str) -> str:
    folders = filter(os.path.isabs, os.get_exec_path())
    paths = (os.path.join(os.path.realpath(folder), "bwrap") for folder in folders)
    found = {os.path.realpath(path): path for path in paths if os.access(path, os.X_OK)}
    if SYSTEM_PROGRAM in found:
        return SYSTEM_PROGRAM
    for real, path in found.items():
        if not (within(real, workspace) or within(path, workspace)):
            return real
    raise Unavailable(
        tr("there is no `bwrap` on the PATH, outside the workspace. Install bubblewrap")
    )


def _mounts(layout: Layout, temp: str, seen_temp: str) -> dict[str, list[str]]:
    """By where they are seen. A folder that is a mount cannot be renamed."""
    mounts = {pin: ["--bind", pin, pin] for pin in layout.pins()}
    for path, level in layout.places.items():
        if within(path, "/proc") or (path == "/dev/shm" and level == "none"):
            continue
        if level != "none":
            mounts[path] = ["--bind" if level == "write" else "--ro-bind", path, path]
        elif path == "/":
            links = (each.path for each in os.scandir("/") if each.is_symlink())
            mounts[path] = [w for link in links for w in ("--symlink", os.readlink(link), link)]
        elif layout.is_folder(path):
            mounts[path] = ["--tmpfs", path]
        else:
            mounts[path] = ["--ro-bind", os.devnull, path]
    if seen_temp != temp:
        # Mount points are made in a folder of their own, where no command can have left a link.
        for name in {path.split("/")[2] for path in mounts if path.startswith("/tmp/")}:
            if os.path.islink(f"{temp}/{name}"):
                os.unlink(f"{temp}/{name}")
            mounts.setdefault(f"/tmp/{name}", ["--tmpfs", f"/tmp/{name}"])
    return mounts | OWN_MOUNTS | {seen_temp: ["--bind", temp, seen_temp]}


def _in_order(mounts: Mapping[str, list[str]], layout: Layout, *, chmod: bool) -> list[str]:
    """A write to what stands in for a hidden folder should fail, not seem to work and be lost."""
    words = [word for path in sorted(mounts) for word in mounts[path]]
    empty = {path for path, mount in mounts.items() if mount[:1] == ["--tmpfs"]}
    empty |= {"/"} if layout.level("/") == "none" else set()
    if not chmod:  # this takes as long as a mount
        return words + [word for path in empty for word in ("--remount-ro", path)]
    for path in mounts.keys() - {"/"}:
        way = list(takewhile(lambda folder: folder not in mounts, parents(path)))
        if way and parent(way[-1]) in empty:
            empty.update(way)
    return words + [word for path in empty for word in ("--chmod", "0555", path)]


def _overlay(folder: str) -> list[str]:
    return ["--overlay-src", folder, "--tmp-overlay", folder]


def _hold_sources(mounts: dict[str, list[str]], layout: Layout, stack: ExitStack) -> list[int]:
    """A running command could swap what it can write for a link, just before that is mounted."""
    handles = []
    for path, mount in mounts.items():
        if mount[1:] == [path, path] and any(layout.level(p) == "write" for p in parents(path)):
            handles.append(handle := os.open(path, os.O_PATH))
            stack.callback(os.close, handle)
            if os.readlink(f"/proc/self/fd/{handle}") != path:
                raise ToolError(f"{path} changed as the command began. Try again.")
            mounts[path] = [f"{mount[0]}-fd", str(handle), path]
    return handles


def _in_memory(content: bytes, stack: ExitStack) -> int:
    """Unlike a command line, it is not for other users to read."""
    handle = os.memfd_create("raven")
    stack.callback(os.close, handle)
    os.pwrite(handle, content, 0)
    return handle
