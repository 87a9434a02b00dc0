"""Schedules turns: one at a time in a conversation, and a bounded number across all of them."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from raven_kernel.errors import RavenError
from raven_kernel.language import tr
from raven_kernel.turns import Busy, Control, Injection, Origin, Reply, TurnRequest

MAX_WAITING = 1000
Runner = Callable[[TurnRequest, Control], Awaitable[Reply]]


@dataclass(eq=False)
class Ticket(Control):
    request: TurnRequest
    busy: Busy
    lane: "Lane"
    reply: asyncio.Future[Reply]
    task: asyncio.Task[Reply] | None = None
    riders: list["Ticket"] = field(default_factory=list)
    slot: asyncio.Semaphore | None = None

    async def take_slot(self, pool: asyncio.Semaphore | None) -> None:
        if pool:
            await pool.acquire()
            self.slot = pool

    def leave_slot(self) -> asyncio.Semaphore | None:
        pool, self.slot = self.slot, None
        if pool:
            pool.release()
        return pool

    @asynccontextmanager
    async def step_aside(self) -> AsyncIterator[None]:
        pool = self.leave_slot()
        try:
            yield
        finally:
            # A turn that is being stopped must not first queue for a slot.
            if not self.stopped:
                await self.take_slot(pool)

    def settle(self, reply: Reply | None = None) -> None:
        """Answer it, and the injections that it took in. Without a reply, it was cancelled."""
        reply = reply or Reply.cancelled(self.request)
        for ticket in (self, *self.riders):
            if not ticket.reply.done():
                ticket.reply.set_result(reply)

    def cancel(self) -> None:
        # Once only: a second cancellation would cut the turn's own clean-up short.
        if self.task and not self.stopped:
            self.stopped = True
            self.task.cancel()

    def take_injection(self) -> Injection | None:
        """An injection waits in the queue, so one that is never taken is simply a later turn."""
        if taken := next(
            (each for each in self.lane.waiting if _may_join(each, self.request)), None
        ):
            self.lane.waiting.remove(taken)
            self.riders.append(taken)
        return taken


@dataclass
class Lane:
    waiting: deque[Ticket] = field(default_factory=deque)
    running: Ticket | None = None
    worker: asyncio.Task[None] | None = None


class Spine:
    def __init__(self, run: Runner, user_turns: int, system_turns: int) -> None:
        self._run = run
        self._sizes = 0, 0
        self.resize(user_turns, system_turns)
        self._lanes: dict[str, Lane] = {}
        self._started: set[str] = set()

    def resize(self, user_turns: int, system_turns: int) -> None:
        """Turns that run or wait already keep to the old pools."""
        if self._sizes != (user_turns, system_turns):
            self._sizes = user_turns, system_turns
            self._user_pool, self._system_pool = map(asyncio.Semaphore, self._sizes)

    @property
    def running(self) -> int:
        return len(self._started)

    def requests(self, session: str) -> list[TurnRequest]:
        """The one whose turn it is in that conversation, and then those that wait."""
        lane = self._lanes.get(session) or Lane()
        return [each.request for each in (lane.running, *lane.waiting) if each]

    async def dispatch(self, request: TurnRequest) -> Reply:
        """Queue the request and wait for its reply. Cancelling the wait cancels the turn."""
        lane = self._lanes.setdefault(request.session, Lane())
        if len(lane.waiting) >= MAX_WAITING:
            raise RavenError(
                tr("{count} messages already wait in this conversation.", count=MAX_WAITING)
            )
        busy = request.busy if request.origin == Origin.USER else Busy.APPEND
        ticket = Ticket(request, busy, lane, asyncio.get_running_loop().create_future())
        if busy == Busy.INTERRUPT:
            # Behind earlier interruptions, so that the user's words keep their order.
            lane.waiting.insert(sum(each.busy == busy for each in lane.waiting), ticket)
            # One that still waits for a slot is left to run, or its message would be lost.
            if lane.running and lane.running.request.id in self._started:
                lane.running.cancel()
        else:
            lane.waiting.append(ticket)
        lane.worker = lane.worker or asyncio.create_task(self._work(request.session, lane))
        try:
            return await ticket.reply
        except asyncio.CancelledError:
            if ticket in lane.waiting:
                lane.waiting.remove(ticket)
            ticket.cancel()
            if ticket.task:
                await asyncio.wait([ticket.task])
            raise

    async def stop(self, session: str) -> bool:
        """Cancel the conversation's running turn and wait until it has ended."""
        lane = self._lanes.get(session)
        if not (lane and lane.running and lane.running.task):
            return False
        lane.running.cancel()
        await asyncio.wait([lane.running.task])
        return True

    async def close(self, patience: float = 0) -> None:
        """Turns that have started get that many seconds to end. All others are cancelled."""
        await asyncio.sleep(0)  # lets what was just submitted reach its lane
        lanes = list(self._lanes.values())
        for lane in lanes:
            while lane.waiting:
                lane.waiting.pop().settle()
            if lane.running and lane.running.request.id not in self._started:
                lane.running.cancel()
        if patience and (workers := [lane.worker for lane in lanes if lane.worker]):
            await asyncio.wait(workers, timeout=patience)
        for lane in lanes:
            if lane.running:
                lane.running.cancel()
        await asyncio.gather(
            *(lane.worker for lane in lanes if lane.worker), return_exceptions=True
        )

    async def _work(self, session: str, lane: Lane) -> None:
        try:
            while lane.waiting:
                ticket = lane.running = lane.waiting.popleft()
                task = ticket.task = asyncio.create_task(self._turn(ticket))
                await asyncio.wait([task])
                lane.running = None
                if not task.cancelled() and (error := task.exception()) and not ticket.reply.done():
                    ticket.reply.set_exception(error)
                ticket.settle(None if task.cancelled() or task.exception() else task.result())
        finally:
            del self._lanes[session]

    async def _turn(self, ticket: Ticket) -> Reply:
        request = ticket.request
        pool = self._user_pool if request.origin == Origin.USER else self._system_pool
        # A running parent may be waiting for this turn, which must not then wait for its slot.
        await ticket.take_slot(None if request.parent in self._started else pool)
        self._started.add(request.id)
        try:
            return await self._run(request, ticket)
        finally:
            self._started.discard(request.id)
            ticket.leave_slot()


def _may_join(ticket: Ticket, running: TurnRequest) -> bool:
    """Words must not borrow another person's rights, or have their answer sent elsewhere."""
    return ticket.busy == Busy.INJECT and all(
        getattr(ticket.request, name) == getattr(running, name)
        for name in ("origin", "actor", "rights", "workspace", "ephemeral")
    )
