"""Stand-ins for tests: a model that follows a script, a channel, and clocks that do not wait."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from raven_kernel.delivery import Incoming
from raven_kernel.events import Event, TextDelta
from raven_kernel.messages import Message, ToolCall
from raven_kernel.providers import Emit, ModelRequest, ModelResponse, Provider
from raven_kernel.services import Clock
from raven_kernel.turns import Reply, new_id

SETTLE_SECONDS = 2
RAN_OUT = "The model was asked more often than its script allows."

Step = str | Message | list[Message] | Exception | Callable[[ModelRequest], Awaitable[Message]]


def say(text: str) -> Message:
    """A step that answers. `{result}` becomes the newest tool result."""
    return Message("assistant", text)


def call(name: str, /, **arguments: Any) -> Message:
    """A step that calls a tool. A list of these is one step with several calls."""
    return Message("assistant", calls=(ToolCall(f"call_{new_id()}", name, arguments),))


class ScriptedModel(Provider):
    """Takes one step a request, and keeps the `requests`. A step may be an error to raise."""

    name = "scripted"

    def __init__(self, *steps: Step) -> None:
        self.steps = deque(steps)
        self.requests: list[ModelRequest] = []

    async def complete(self, request: ModelRequest, emit: Emit) -> ModelResponse:
        self.requests.append(request)
        assert self.steps, RAN_OUT
        step = self.steps.popleft()
        if isinstance(step, Exception):
            raise step
        if isinstance(step, str):
            step = say(step)
        if isinstance(step, list):
            step = Message("assistant", calls=tuple(each for one in step for each in one.calls))
        message = step if isinstance(step, Message) else await step(request)
        results = (each.text for each in reversed(request.messages) if each.role == "tool")
        text = message.text.replace("{result}", next(results, ""))
        if text:
            await emit(TextDelta(text))
        return ModelResponse(replace(message, text=text, model=request.model.model))


class FakeClock(Clock):
    """Sleeping moves the time at once, and is noted in `slept`."""

    def __init__(self, time: datetime = datetime(2030, 1, 1, 9, tzinfo=UTC)) -> None:
        self.time = time
        self.slept: list[float] = []

    def now(self) -> datetime:
        return self.time

    async def sleep(self, seconds: float) -> None:
        self.slept.append(seconds)
        self.time += timedelta(seconds=seconds)
        await asyncio.sleep(0)


class MovableClock(FakeClock):
    """Time stands still, and sleepers wait, until it is advanced."""

    def __init__(self) -> None:
        super().__init__()
        self._sleepers: dict[asyncio.Future[None], tuple[datetime, asyncio.Task[Any] | None]] = {}

    async def sleep(self, seconds: float) -> None:
        self.slept.append(seconds)
        if seconds <= 0:
            return await asyncio.sleep(0)
        alarm: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._sleepers[alarm] = self.time + timedelta(seconds=seconds), asyncio.current_task()
        try:
            return await alarm
        finally:
            self._sleepers.pop(alarm, None)

    async def advance(self, span: timedelta) -> None:
        """Wakes each sleeper at its own time, and lets it end or sleep again before going on."""
        end = self.time + span
        while due := [alarm for alarm, (at, _) in self._sleepers.items() if at <= end]:
            alarm = min(due, key=lambda each: self._sleepers[each][0])
            self.time, task = self._sleepers.pop(alarm)
            if not alarm.done():
                alarm.set_result(None)
            await self._settle(task)
        self.time = end

    async def _settle(self, task: asyncio.Task[Any] | None) -> None:
        """A task may go on to wait for something else, so this gives up after a while."""
        now = asyncio.get_running_loop().time
        began = now()
        while task and not task.done() and now() < began + SETTLE_SECONDS:
            if any(sleeper is task for _, sleeper in self._sleepers.values()):
                return
            await asyncio.sleep(0.001 if now() > began + 0.001 else 0)


class FakeChannel:
    """Keeps the replies that were `sent` and the events that were `shown`, each with its chat.

    It ends when nothing is `incoming`, unless it `stays_open` for what is appended there later.
    """

    def __init__(self, *incoming: Incoming, stays_open: bool = False) -> None:
        self.stays_open = stays_open
        self.incoming = deque(incoming)
        self.sent: list[tuple[str, Reply]] = []
        self.shown: list[tuple[str, Event]] = []

    @property
    def texts(self) -> list[str]:
        return [reply.text for _, reply in self.sent]

    async def receive(self) -> AsyncIterator[Incoming]:
        while self.incoming or self.stays_open:
            if self.incoming:
                yield self.incoming.popleft()
            else:
                await asyncio.sleep(0.005)

    async def send(self, chat: str, reply: Reply) -> None:
        self.sent.append((chat, reply))

    async def show(self, chat: str, event: Event) -> None:
        self.shown.append((chat, event))
