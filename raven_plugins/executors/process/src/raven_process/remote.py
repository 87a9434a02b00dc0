"""Runs a command on another system, over any link to a shell there."""

import asyncio
import os
from typing import Protocol

from raven_kernel import Command, ToolError, english
from raven_process.capture import Capture
from raven_process.child import GRACE_SECONDS
from raven_process.remote_script import greeting, mark, script

CODE_DIGITS = 3
STOPPED, LOST = 137, 255


class Link(Protocol):
    """The input and output of an `sh` on another system."""

    async def send(self, data: bytes) -> None: ...

    async def receive(self) -> bytes:
        """Empty at the end."""

    async def close(self) -> str:
        """Close the shell's input and free what the link holds, once. Any text joins the output."""

    async def explain(self) -> str:
        """Why it broke, in words for the model. Called once it is closed."""


class Remote:
    """The kernel's `Process`, at the other end of a link."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._name = os.urandom(12).hex()
        self._capture = Capture()
        self._unread = b""
        self._closing: asyncio.Task[str] | None = None
        self._following: asyncio.Task[int]

    @classmethod
    async def start(cls, link: Link, command: Command, folder: str, *, seconds: float) -> "Remote":
        """The command is sent once the shell has answered, for which it has `seconds`."""
        self = cls(link)
        try:
            text = script(self._name, command.line, folder, command.environment)
            async with asyncio.timeout(seconds):
                await link.send(greeting(self._name))
                await self._read_to_mark(Capture())  # What a login prints is not the command's.
                await link.send(text)
        except (EOFError, OSError):
            await self._close()
            raise ToolError(await link.explain()) from None
        except BaseException:
            await self._close()
            raise
        self._following = asyncio.create_task(self._follow())
        return self

    def take_output(self) -> str:
        return self._capture.take(final=self._following.done())

    async def wait(self) -> int:
        return await asyncio.shield(self._following)

    async def stop(self) -> None:
        await self._close()
        await asyncio.wait([self._following], timeout=GRACE_SECONDS)

    async def _close(self) -> str:
        self._closing = self._closing or asyncio.create_task(self._link.close())
        return await asyncio.shield(self._closing)

    async def _follow(self) -> int:
        try:
            await self._read_to_mark(self._capture)
            while len(self._unread) < CODE_DIGITS:
                await self._read()
            code = int(self._unread[:CODE_DIGITS])
        except (EOFError, OSError, ValueError):
            code = None
        stopped = self._closing is not None
        self._capture.add((await self._close()).encode(errors="backslashreplace"))
        if code is None and not stopped:
            self._capture.add(f"\n[{english(await self._link.explain())}]".encode())
            return LOST
        return STOPPED if code is None else code

    async def _read_to_mark(self, capture: Capture) -> None:
        wanted = mark(self._name)
        while wanted not in self._unread:
            # The end of a chunk may be the start of the mark.
            cut = self._unread.rfind(wanted[:1])
            if cut < 0 or not wanted.startswith(self._unread[cut:]):
                cut = len(self._unread)
            capture.add(self._unread[:cut])
            self._unread = self._unread[cut:]
            await self._read()
        before, _, self._unread = self._unread.partition(wanted)
        capture.add(before)

    async def _read(self) -> None:
        if not (data := await self._link.receive()):
            raise EOFError
        self._unread += data
