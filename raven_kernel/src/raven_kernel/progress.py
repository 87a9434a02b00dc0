"""Lets a tool say how far it has got."""

import asyncio
from collections import deque
from contextlib import suppress
from contextvars import ContextVar
from typing import Self

from raven_kernel.events import ToolProgress
from raven_kernel.text import well_formed
from raven_kernel.turns import Turn

RUNNING_CALL = ContextVar("running_call", default="")
MAX_WAITING = 100


class Progress:
    """Call it from sync or async code. It never waits: a slow watcher misses older reports."""

    def __init__(self, turn: Turn) -> None:
        self._turn, self._call_id = turn, RUNNING_CALL.get()
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[ToolProgress] = deque(maxlen=MAX_WAITING)
        self._sender: asyncio.Task[None] | None = None
        self._due = self._closed = False

    def __call__(self, text: str, fraction: float | None = None) -> None:
        """`fraction` goes from 0 to 1."""
        self._waiting.append(ToolProgress(self._call_id, well_formed(str(text)), fraction))
        if not self._due:
            self._due = True
            with suppress(RuntimeError):  # an abandoned thread may outlive the loop
                self._loop.call_soon_threadsafe(self._wake)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._wake()
        self._closed = True
        if self._sender and kind is asyncio.CancelledError:
            self._sender.cancel()
        elif self._sender:
            await self._sender

    def _wake(self) -> None:
        self._due = False
        if not self._closed and (self._sender is None or self._sender.done()):
            self._sender = asyncio.create_task(self._send())

    async def _send(self) -> None:
        while self._waiting:
            await self._turn.emit(self._waiting.popleft())
            await asyncio.sleep(0)
