"""Starts a program under a keeper, which ends its whole tree when told to or when Raven dies."""

import asyncio
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from raven_process.capture import Capture

KEEPER = Path(__file__).with_name("keeper.py")
GRACE_SECONDS = 1.5


def shell() -> str:
    return shutil.which("bash") or "/bin/sh"


class Child(asyncio.SubprocessProtocol):
    """The kernel's `Process`, for a program on this machine."""

    transport: asyncio.SubprocessTransport

    def __init__(self, lifeline: int) -> None:
        self._lifeline: int | None = lifeline
        self._capture = Capture()
        self._exited, self._drained = asyncio.Event(), asyncio.Event()

    def take_output(self) -> str:
        return self._capture.take(final=self._drained.is_set())

    async def wait(self) -> int:
        await self._exited.wait()
        await self.stop()
        return self.transport.get_returncode() or 0

    async def stop(self) -> None:
        self.let_go()
        try:
            async with asyncio.timeout(GRACE_SECONDS):
                await self._exited.wait()
                await self._drained.wait()
        except TimeoutError:
            pass
        self.transport.close()

    def let_go(self) -> None:
        if self._lifeline is not None:
            os.close(self._lifeline)
            self._lifeline = None

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._capture.add(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._drained.set()

    def process_exited(self) -> None:
        self._exited.set()


C = TypeVar("C", bound=Child)


async def spawn(program: Sequence[str], folder: Path, environment: Mapping[str, str]) -> Child:
    """`program` starts with a full path. It gets no input, and its stderr joins its stdout."""
    return await spawn_as(Child, program, folder, environment, stderr=asyncio.subprocess.STDOUT)


async def spawn_as(
    kind: type[C],
    program: Sequence[str],
    folder: Path,
    environment: Mapping[str, str],
    **options: Any,
) -> C:
    """For a subclass that reads the output in its own way. `options` are those of `Popen`."""
    watched, lifeline = os.pipe()
    child = kind(lifeline)
    try:
        child.transport, _ = await asyncio.get_running_loop().subprocess_exec(
            lambda: child,
            # Not a virtual environment's link to it, which a command may be able to replace.
            *(os.path.realpath(sys.executable), "-I", "-S", KEEPER, *program),
            stdin=watched,
            cwd=folder,
            env=environment,
            start_new_session=True,
            **options,
        )
    except BaseException:
        child.let_go()
        raise
    finally:
        os.close(watched)
    return child
