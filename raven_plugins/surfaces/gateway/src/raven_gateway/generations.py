"""The Ravens that run turns. A reload adds one, and the one before it leaves when it is idle."""

import asyncio
from collections.abc import Callable

from raven_kernel import Raven


class Generation:
    """One task opens and closes its Raven, as some plugins' libraries demand."""

    def __init__(self, number: int, raven: Raven) -> None:
        self.number, self.raven = number, raven
        self._retired = asyncio.Event()

    async def start(self, when_gone: Callable[["Generation"], None]) -> None:
        started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.task = asyncio.create_task(self._live(started))
        self.task.add_done_callback(lambda _: when_gone(self))
        try:
            await started
        except asyncio.CancelledError:
            self.task.cancel()
            raise

    def retire(self) -> None:
        self._retired.set()

    async def _live(self, started: asyncio.Future[None]) -> None:
        try:
            async with self.raven:
                started.set_result(None)
                await self._retired.wait()
                await self.raven.idle()
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)
