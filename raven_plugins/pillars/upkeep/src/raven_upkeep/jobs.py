"""A job, the turn that one batch of it gets, and what came of it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from raven_kernel import Event, Origin, Raven, Turn, Usage

Job = Callable[[Turn], Awaitable[bool]]
"""Does one small batch, commits it, and says whether more is waiting."""

Place = Literal["foreground", "background", "detached"]
Status = Literal["waiting", "done", "failed", "capped", "postponed"]


@dataclass
class Outcome:
    job: str
    status: Status = "waiting"
    model_calls: int = 0
    usage: Usage = field(default_factory=Usage)
    reason: str = ""


class Batch(Turn):
    """Outside the foreground its events reach plugins, such as the ledger, but no screen."""

    task: asyncio.Task[Any]

    def __init__(self, raven: Raven, job: str, place: Place) -> None:
        super().__init__(raven, raven.request("", origin=Origin.UPKEEP))
        self.job, self.place = job, place
        self.began = time.monotonic()
        self.model_calls = 0
        self.holds_model = False
        """It has a model that serves one request at a time."""

    async def emit(self, event: Event) -> None:
        if self.place == "foreground":
            await super().emit(event)
        else:
            await self.raven.hooks.announce(event, turn=self, raven=self.raven)
