"""For a platform that pushes its messages: a callback on one side, and `receive` on the other."""

import asyncio
from collections.abc import AsyncGenerator

from raven_kernel import Incoming


class Doorway:
    def __init__(self) -> None:
        self._queue: asyncio.Queue[tuple[Incoming, asyncio.Future[bool]]] = asyncio.Queue()

    async def hand_in(self, message: Incoming) -> bool:
        """True once the message is on disk. Otherwise the platform should send it again."""
        stored: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._queue.put_nowait((message, stored))
        return await stored

    async def messages(self) -> AsyncGenerator[Incoming, None]:
        """When it ends, whoever still waits is told so."""
        try:
            while True:
                message, stored = await self._queue.get()
                taken = False
                try:
                    yield message
                    taken = True
                finally:
                    _tell(stored, taken)
        finally:
            while not self._queue.empty():
                _tell(self._queue.get_nowait()[1], False)


def _tell(stored: asyncio.Future[bool], taken: bool) -> None:
    if not stored.done():
        stored.set_result(taken)
