"""Decides when jobs run, and where: beside a turn, in a quiet hour, or in another process."""

import asyncio
import contextvars
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import IO, TYPE_CHECKING, Any

from raven_kernel import REHEARSAL, ModelRequest, Notice, Origin, Raven, Turn, tr
from raven_upkeep.batches import POLL_SECONDS, Batches
from raven_upkeep.jobs import Batch, Job, Outcome, Place
from raven_upkeep.state import State, rest_after

if TYPE_CHECKING:
    from raven_upkeep import Settings

IDLE_SECONDS = 20
EXIT_SECONDS = 0.2
BUSY_SECONDS = 0.5
PAUSE_SECONDS = 2


class Upkeep:
    def __init__(self, raven: Raven, settings: "Settings") -> None:
        self._raven, self._settings = raven, settings
        self._state = State(raven.home)
        self._batches = Batches(raven, self._state)
        self._jobs: dict[str, Job] = {}
        # Not that of the turn which happens to start the work, or it would be billed and traced.
        self._context = contextvars.copy_context()
        self._turns: set[Turn] = set()
        self._round: asyncio.Task[None] | None = None
        self._ticker: asyncio.Task[None] | None = None
        self._idle: asyncio.TimerHandle | None = None
        self._claim: IO[bytes] | None = None
        self._left_over: set[str] = set()
        self._orders: bytes | None = None

    def add(self, name: str, job: Job) -> None:
        self._jobs[name] = job

    async def run(self, *, detached: bool = False) -> list[Outcome]:
        """Every job, until nothing waits or it fails."""
        if self._raven.find(REHEARSAL):
            return []
        if self._round:
            await asyncio.wait([self._round])
        return await self._drain("detached" if detached else "foreground")

    def start(self) -> None:
        """Keep running the jobs in the background, until Raven stops."""
        if not (self._ticker or self._raven.find(REHEARSAL)):
            self._ticker = self._spawn(self._tick())

    def failing(self) -> dict[str, str]:
        """The last error of each job whose last try failed."""
        return {name: error for name in self._jobs if (error := self._state.read(name).error)}

    async def turn_started(self, turn: Turn) -> None:
        if turn.request.origin == Origin.UPKEEP or self._raven.find(REHEARSAL):
            return
        self._turns.add(turn)
        if self._idle:
            self._idle.cancel()
        for batch in self._batches.running:
            if batch.holds_model and batch.place == "background":
                self._put_off(batch)
        if self._jobs and turn.request.origin == Origin.USER and not turn.request.ephemeral:
            await self._tell_failures()
            self._begin_round()

    def turn_ended(self, turn: Turn) -> None:
        """A one-shot never sits idle, so a Raven that does is here to stay."""
        self._turns.discard(turn)
        if self._round and not (self._turns or self._ticker):
            self._idle = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.start)

    async def admit(self, request: ModelRequest, turn: Turn) -> None:
        """Cancels a job whose call would be in a person's way, or would not be seen to its end."""
        model = request.model
        alone = not {model.provider, model.model}.isdisjoint(self._settings.one_at_a_time)
        if not isinstance(turn, Batch):
            if alone and turn in self._turns:
                await self._claim_model()
            return
        if await self._must_wait(turn, alone):
            self._put_off(turn)
            await asyncio.Event().wait()
        turn.model_calls += 1
        turn.holds_model |= alone

    async def close(self) -> None:
        if self._idle:
            self._idle.cancel()
        now = self._raven.clock.now().timestamp()
        for batch in self._batches.running:
            if batch.place != "background":
                continue
            if batch.model_calls:
                record = self._state.read(batch.job)
                self._state.write(batch.job, replace(record, cuts=record.cuts + 1, cut_at=now))
            elif time.monotonic() - batch.began > BUSY_SECONDS:
                # Other slow work would be cut short in every run too.
                self._leave_over(batch.job)
        if tasks := [task for task in (self._ticker, self._round) if task and task.cancel()]:
            await asyncio.wait(tasks, timeout=EXIT_SECONDS)
        if self._claim:
            self._claim.close()
        if self._left_over and self._orders:
            from raven_upkeep.handover import hand_over

            hand_over(self._orders, self._raven.home)

    def gives_way(self) -> bool:
        """Whether a batch has the model that a person in another process now wants."""
        holding = any(batch.holds_model for batch in self._batches.running)
        return holding and self._state.model_is_claimed()

    async def _must_wait(self, batch: Batch, alone: bool) -> bool:
        if alone and batch.place == "detached" and not batch.holds_model:
            await asyncio.sleep(PAUSE_SECONDS)  # one-shots often come in a row
        if alone and not self._claim and self._state.model_is_claimed():
            return True
        if batch.place != "background":
            return False
        if alone:
            return bool(self._turns) or not self._ticker
        if self._ticker or not (record := self._state.read(batch.job)).cuts:
            return False
        # With nobody to hand it to, it is tried here after all, but ever more seldom.
        since = self._raven.clock.now().timestamp() - record.cut_at
        return self._can_hand_over() or 0 <= since < rest_after(record.cuts)

    def _put_off(self, batch: Batch) -> None:
        if batch.place == "background":
            self._leave_over(batch.job)
        batch.task.cancel()

    def _leave_over(self, job: str) -> None:
        if self._can_hand_over():
            self._left_over.add(job)

    def _can_hand_over(self) -> bool:
        from raven_upkeep.handover import orders_for

        if self._settings.detach and not self._orders:
            self._orders = orders_for(self._raven)
        return self._orders is not None

    async def _claim_model(self) -> None:
        with suppress(OSError):
            for _ in range(3):  # another process holds the lock for an instant, to test it
                self._claim = self._claim or self._state.claim_model()
                if self._claim:
                    return
                await asyncio.sleep(POLL_SECONDS / 10)

    async def _tell_failures(self) -> None:
        for name in self._jobs:
            record = self._state.read(name)
            if record.error and not record.told:
                self._state.write(name, replace(record, told=True))
                text = tr(
                    "Background work ({job}) has to wait: {why}\n"
                    "Raven will try again by itself, and `raven upkeep` tries now.",
                    job=name,
                    why=record.error,
                )
                # Without a turn, so that it is not sent to a guest's chat.
                await self._raven.emit(Notice(text, "info", plugin="upkeep"))

    async def _tick(self) -> None:
        while True:
            await asyncio.wait([self._begin_round()])
            await self._raven.clock.sleep(self._settings.every_seconds)

    def _begin_round(self) -> asyncio.Task[None]:
        if not self._round or self._round.done():
            self._round = self._spawn(self._background())
        return self._round

    async def _background(self) -> None:
        for outcome in await self._drain("background"):
            if outcome.status == "postponed" and self._claim:
                # The worker that had the job has given way to this process.
                self._leave_over(outcome.job)

    async def _drain(self, place: Place) -> list[Outcome]:
        """A batch of each job in turn, so that a long queue starves no other."""
        outcomes = [Outcome(name) for name in self._jobs]
        while waiting := [each for each in outcomes if each.status == "waiting"]:
            for outcome in waiting:
                self._left_over.discard(outcome.job)
                await self._batches.run(self._jobs[outcome.job], outcome, place)
        return outcomes

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        return asyncio.create_task(work, context=self._context.copy())
