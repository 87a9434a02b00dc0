"""A client of the control plane."""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from itertools import count
from pathlib import Path
from typing import Any, Self

import aiohttp

from raven_control.address import HOST, look_up
from raven_control.errors import Disconnected, RpcError
from raven_control.rpc import encode, parse
from raven_kernel import Json, default_home, explain, tr

MAX_UNREAD_EVENTS = 100_000


class Client:
    """Use it with `async with`. Calls may overlap, and have no time limit of their own."""

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self._home = Path(home).expanduser() if home else default_home()
        self._ids = count(1)
        self._waiting: dict[int, asyncio.Future[Json | None]] = {}
        self._events: asyncio.Queue[Json | None] = asyncio.Queue()
        self._loss = tr("The client is not connected.")

    async def __aenter__(self) -> Self:
        port, token = look_up(self._home)
        async with AsyncExitStack() as stack:
            session = await stack.enter_async_context(aiohttp.ClientSession())
            try:
                self._socket = await session.ws_connect(
                    f"ws://{HOST}:{port}/rpc",
                    headers={"Authorization": f"Bearer {token}"},
                    max_msg_size=0,
                )
            except (aiohttp.ClientError, OSError, ValueError) as error:
                text = tr("The control plane cannot be reached: {why}", why=explain(error))
                raise Disconnected(text) from None
            self._loss, self._reader = "", asyncio.create_task(self._read())
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._reader.cancel()
        async with self._stack:
            # After a time limit or Ctrl-C, nobody wants to wait for a farewell.
            if kind is not asyncio.CancelledError:
                await self._socket.close()

    async def call(self, method: str, /, **params: object) -> Any:
        """The result. Raises `RpcError` for an error, and `Disconnected` for no answer."""
        if self._loss:
            raise Disconnected(self._loss)
        frame = encode(id=(id := next(self._ids)), method=method, params=params)
        parse(frame)  # the gateway's refusal would have no id, and so never be matched
        answer = self._waiting[id] = asyncio.get_running_loop().create_future()
        try:
            await self._socket.send_str(frame)
            response = await answer
        except ConnectionError:
            response = None
        finally:
            del self._waiting[id]
        if response is None:
            raise Disconnected(self._loss or self._closed())
        if "error" in response:
            raise RpcError(response["error"]["code"], response["error"]["message"])
        return response["result"]

    async def events(self) -> AsyncIterator[Json]:
        """Those of `events.subscribe`. Raises `Disconnected` after the last one."""
        while event := await self._events.get():
            yield event
        self._events.put_nowait(None)
        raise Disconnected(self._loss)

    async def _read(self) -> None:
        try:
            async for frame in self._socket:
                if frame.type != aiohttp.WSMsgType.TEXT:
                    break
                message = json.loads(frame.data)
                if "method" not in message:
                    self._settle(message)
                elif self._events.qsize() < MAX_UNREAD_EVENTS:
                    self._events.put_nowait(message["params"])
                else:
                    self._loss = tr("Too many events were left unread.")
                    await self._socket.close()
                    break
        finally:
            self._loss = self._loss or self._closed()
            self._events.put_nowait(None)
            for answer in (each for each in self._waiting.values() if not each.done()):
                answer.set_result(None)

    def _settle(self, response: Json) -> None:
        if (answer := self._waiting.get(response["id"])) and not answer.done():
            answer.set_result(response)

    def _closed(self) -> str:
        return tr(
            "The connection has closed (code {code}), and a call's outcome is unknown. "
            "See `raven gateway status`.",
            code=self._socket.close_code,
        )
