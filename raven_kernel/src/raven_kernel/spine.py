"""Schedules turns: one at a time in a conversation, and a bounded number across all of them."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from raven_kernel.errors import RavenError
from raven_kernel.turns import Busy, Injection, Origin, Reply, TurnRequest

MAX_WAITING = 1000
Runner = Callable[[TurnRequest, Callable[[], Injection | None]], Awaitable[Reply]]


@dataclass(eq=False)
class Ticket:
    request: TurnRequest
    busy: Busy
    reply: asyncio.Future[Reply]
    task: asyncio.Task[Reply] | None = None
    riders: list["Ticket"] = field(default_factory=list)

    def settle(self, reply: Reply | None = None) -> None:
        """Answer it, and the injections that it took in. Without a reply, it was cancelled."""
        request = self.request
        reply = reply or Reply(status="cancelled", session=request.session, trace=request.id)
        for ticket in (self, *self.riders):
            if not ticket.reply.done():
                ticket.reply.set_result(reply)

    def cancel(self) -> None:
        # Once only: a second cancellation would cut the turn's own clean-up short.
        if self.task and not self.task.cancelling():
            self.task.cancel()


@dataclass
class Lane:
    waiting: deque[Ticket] = field(default_factory=deque)
    running: Ticket | None = None
    worker: asyncio.Task[None] | None = None


class Spine:
    def __init__(self, run: Runner, user_turns: int, system_turns: int) -> None:
        self._run = run
        self._user_pool = asyncio.Semaphore(user_turns)
        self._system_pool = asyncio.Semaphore(system_turns)
        self._lanes: dict[str, Lane] = {}

    async def dispatch(self, request: TurnRequest) -> Reply:
        """Queue the request and wait for its reply. Cancelling the wait cancels the turn."""
        lane = self._lanes.setdefault(request.session, Lane())
        if len(lane.waiting) >= MAX_WAITING:
            raise RavenError(f"{MAX_WAITING} messages already wait in this conversation.")
        busy = request.busy if request.origin == Origin.USER else Busy.APPEND
        ticket = Ticket(request, busy, asyncio.get_running_loop().create_future())
        if busy == Busy.INTERRUPT:
            # Behind earlier interruptions, so that the user's words keep their order.
            lane.waiting.insert(sum(each.busy == busy for each in lane.waiting), ticket)
            if lane.running:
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

    async def close(self) -> None:
        lanes = list(self._lanes.values())
        for lane in lanes:
            while lane.waiting:
                lane.waiting.pop().settle()
            if lane.running:
                lane.running.cancel()
        await asyncio.gather(
            *(lane.worker for lane in lanes if lane.worker), return_exceptions=True
        )

    async def _work(self, session: str, lane: Lane) -> None:
        try:
            while lane.waiting:
                ticket = lane.running = lane.waiting.popleft()
                task = ticket.task = asyncio.create_task(self._turn(ticket, lane))
                await asyncio.wait([task])
                lane.running = None
                if not task.cancelled() and (error := task.exception()) and not ticket.reply.done():
                    ticket.reply.set_exception(error)
                ticket.settle(None if task.cancelled() or task.exception() else task.result())
        finally:
            del self._lanes[session]

    async def _turn(self, ticket: Ticket, lane: Lane) -> Reply:
        def take_injection() -> Injection | None:
            """An injection waits in the queue, so one that is never taken is a later turn."""
            if taken := next((e for e in lane.waiting if _may_join(e, ticket.request)), None):
                lane.waiting.remove(taken)
                ticket.riders.append(taken)
            return taken

        async with self._user_pool if ticket.request.origin == Origin.USER else self._system_pool:
            return await self._run(ticket.request, take_injection)


def _may_join(ticket: Ticket, running: TurnRequest) -> bool:
    """Words must not borrow another person's rights, or have their answer sent elsewhere."""
    return ticket.busy == Busy.INJECT and all(
        getattr(ticket.request, name) == getattr(running, name)
        for name in ("origin", "actor", "rights", "workspace", "ephemeral")
    )
