"""One client. Nothing waits for it, and it is cut off once it has fallen too far behind."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from aiohttp import WSCloseCode, WSMsgType, web

from raven_control.errors import Code, RpcError
from raven_control.rpc import Call, respond
from raven_kernel import Event, Json, tr

CHANNEL = "control"
MAX_CALLS = 256
MAX_UNSENT_BYTES = 16 * 2**20
FAREWELL_SECONDS = 1
CALLER: ContextVar["Connection"] = ContextVar("caller")


@dataclass(frozen=True)
class Subscription:
    """`None` stands for all."""

    types: Collection[str] | None
    sessions: Collection[str] | None

    def covers(self, event: Event, session: str | None, chat: str | None) -> bool:
        """The chat keeps the name that the client gave, after `/new` has moved the session."""
        if self.types is not None and event.type not in self.types:
            return False
        wanted = self.sessions
        return wanted is None or session is None or session in wanted or chat in wanted


class Connection:
    def __init__(self, socket: web.WebSocketResponse, call: Call) -> None:
        self._socket, self._call = socket, call
        self._unsent: asyncio.Queue[str] = asyncio.Queue()
        self._unsent_bytes = self._calls = 0
        self._answering: set[asyncio.Task[None]] = set()
        self._ended: asyncio.Future[WSCloseCode] = asyncio.get_running_loop().create_future()
        self.subscription: Subscription | None = None

    async def run(self) -> None:
        CALLER.set(self)
        pumps = [asyncio.create_task(self._read()), asyncio.create_task(self._write())]
        try:
            code = await self._ended
            with suppress(TimeoutError):
                async with asyncio.timeout(FAREWELL_SECONDS):
                    if code == WSCloseCode.GOING_AWAY:
                        await self._unsent.join()
                    await self._socket.close(code=code)
        finally:
            for task in (*pumps, *self._answering):
                task.cancel()

    def send(self, frame: str) -> None:
        if self._unsent_bytes > MAX_UNSENT_BYTES:
            self.end(WSCloseCode.TRY_AGAIN_LATER)
        elif not self._ended.done():
            self._unsent_bytes += len(frame)
            self._unsent.put_nowait(frame)

    def end(self, code: WSCloseCode) -> None:
        if not self._ended.done():
            self._ended.set_result(code)

    async def _read(self) -> None:
        async for message in self._socket:
            if message.type != WSMsgType.TEXT:
                self.end(WSCloseCode.UNSUPPORTED_DATA)
                break
            task = asyncio.create_task(self._answer(message.data))
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)
            await asyncio.sleep(0)  # a flood must not keep the loop to itself
        self.end(WSCloseCode.OK)

    async def _write(self) -> None:
        with suppress(ConnectionError):
            while True:
                await self._socket.send_str(frame := await self._unsent.get())
                self._unsent_bytes -= len(frame)
                self._unsent.task_done()
        self.end(WSCloseCode.OK)

    async def _answer(self, frame: str) -> None:
        if answer := await respond(frame, self._counted):
            self.send(answer)

    async def _counted(self, name: str, params: Json | list[Any]) -> Any:
        if self._calls >= MAX_CALLS:
            text = tr("{most} calls already run on this connection.", most=MAX_CALLS)
            raise RpcError(Code.BUSY, text)
        self._calls += 1
        try:
            return await self._call(name, params)
        finally:
            self._calls -= 1
