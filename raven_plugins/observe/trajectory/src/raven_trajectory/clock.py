"""The time of a recording."""

import asyncio
from contextvars import ContextVar
from datetime import datetime, timedelta

from raven_kernel import Clock

IN_A_TURN = ContextVar("in_a_turn", default=False)


class RecordedClock(Clock):
    """A turn's waits pass at once. What ticks in the background never wakes."""

    def __init__(self, start: datetime) -> None:
        self._start = self._time = start

    def reach(self, milliseconds: float) -> None:
        self._time = max(self._time, self._start + timedelta(milliseconds=milliseconds))

    def now(self) -> datetime:
        return self._time

    async def sleep(self, seconds: float) -> None:
        if not IN_A_TURN.get():
            await asyncio.Event().wait()
        self._time += timedelta(seconds=seconds)
        await asyncio.sleep(0)
