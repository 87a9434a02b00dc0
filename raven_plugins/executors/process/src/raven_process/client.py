"""A link to another system's shell through a program on this machine, such as `ssh`."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import cast

from raven_kernel import Access
from raven_process.child import GRACE_SECONDS

CHUNK_BYTES = 65536
COMPLAINT_BYTES = 2000


class Client(asyncio.SubprocessProtocol):
    """A `Link` but for `explain`. When Raven dies, the program passes on the end of its input."""

    _transport: asyncio.SubprocessTransport

    def __init__(self) -> None:
        self._output = asyncio.StreamReader()
        self._errors = b""
        self._ended = asyncio.Event()
        self.was_killed = False

    @property
    def complaint(self) -> str:
        """The end of the program's own stderr, less control characters."""
        lines = self._errors.decode(errors="replace").splitlines()
        return " ".join("".join(filter(str.isprintable, line)) for line in lines).strip()

    @staticmethod
    def search_path(access: Access) -> str:
        """PATH, less the folders where a command could plant a program, such as a `.venv/bin`."""
        return os.pathsep.join(
            folder
            for folder in filter(os.path.isabs, os.get_exec_path())
            if "write" not in {access.level(folder), access.level(os.path.realpath(folder))}
        )

    async def open(self, program: Sequence[str], environment: Mapping[str, str]) -> None:
        self._transport, _ = await asyncio.get_running_loop().subprocess_exec(
            lambda: self, *program, cwd="/", env=environment, start_new_session=True
        )

    async def send(self, data: bytes) -> None:
        self._input().write(data)

    async def receive(self) -> bytes:
        return await self._output.read(CHUNK_BYTES)

    async def close(self) -> str:
        self._input().close()
        try:
            await asyncio.wait_for(self._ended.wait(), GRACE_SECONDS)
        except TimeoutError:
            self.was_killed = True
            with suppress(OSError):
                os.killpg(self._transport.get_pid(), signal.SIGKILL)
        finally:
            self._transport.close()
        await self._ended.wait()
        return ""

    def _input(self) -> asyncio.WriteTransport:
        return cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 1:
            self._output.feed_data(data)
        else:
            self._errors = (self._errors + data)[-COMPLAINT_BYTES:]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._output.feed_eof()

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended.set()
