"""For a platform that pushes its messages: a callback on one side, and `receive` on the other."""

import asyncio
from collections.abc import AsyncIterator

from raven_kernel import Incoming


class Doorway:
    def __init__(self) -> None:
        self._queue: asyncio.Queue[tuple[Incoming, asyncio.Future[bool]]] = asyncio.Queue()

    async def hand_in(self, message: Incoming) -> bool:
        """True once the message is on disk. Otherwise the platform should send it again."""
        stored: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._queue.put_nowait((message, stored))
        return await stored

    async def messages(self) -> AsyncIterator[Incoming]:
        while True:
            message, stored = await self._queue.get()
            taken = False
            try:
                yield message
                taken = True
            finally:
                if not stored.done():
                    stored.set_result(taken)
