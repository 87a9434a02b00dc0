"""Stand-ins for tests: a model that follows a script, and a clock that does not wait."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from raven_kernel.events import TextDelta
from raven_kernel.messages import Message, ToolCall
from raven_kernel.providers import Emit, ModelRequest, ModelResponse, Provider
from raven_kernel.services import Clock
from raven_kernel.turns import new_id

Step = Message | list[Message] | Exception | Callable[[ModelRequest], Awaitable[Message]]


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
        assert self.steps, "The model was asked more often than its script allows."
        step = self.steps.popleft()
        if isinstance(step, Exception):
            raise step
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
