"""Waits for commands: to their end, or in the background."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count

from raven_kernel import Process, ToolError, ToolResult
from raven_shell.hints import hints
from raven_shell.order import Order

MAX_RUNNING = 32
MAX_UNREAD = 100
FIRST_LOOK_SECONDS = 0.5


async def finish(process: Process, order: Order, seconds: float | None) -> ToolResult:
    code = None
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                code = await process.wait()
    finally:
        await process.stop()
    output = process.take_output()
    ending = f"timed out after {seconds:g} s" if code is None else f"exit code {code}"
    notes = [ending] * (code != 0) + hints(order, output[-5000:], failed=code != 0)
    return _noted(output, ". ".join(notes), failed=code != 0) if notes else ToolResult(output)


@dataclass
class Job:
    order: Order
    process: Process
    outcome: asyncio.Task[ToolResult]
    began: float = field(default_factory=time.monotonic)
    held: str = ""

    def take_output(self) -> str:
        """What may be the start of a secret waits for the rest: only a whole one is masked."""
        text = self.held + self.process.take_output()
        secrets = self.order.lent.values()
        starts = (value[: size + 1] for value in secrets for size in range(len(value)))
        self.held = max(filter(text.endswith, starts), key=len, default="")
        return text.removesuffix(self.held)


class Jobs:
    """A job belongs to its session, and ends with Raven at the latest."""

    def __init__(self) -> None:
        self._jobs: dict[int, Job] = {}
        self._numbers = count(1)

    async def start(
        self, order: Order, pass_env: Collection[str], seconds: float | None
    ) -> ToolResult:
        ended = [number for number, job in self._jobs.items() if job.outcome.done()]
        if len(self._jobs) - len(ended) >= MAX_RUNNING:
            raise ToolError(f"{MAX_RUNNING} background commands are running. Stop one first.")
        for number in ended[:-MAX_UNREAD]:
            del self._jobs[number]
        process, session = await order.start(pass_env), order.turn.request.session
        job = Job(order, process, asyncio.create_task(finish(process, order, seconds)))
        self._jobs[number := next(self._numbers)] = job
        return await self.check(session, number, False, FIRST_LOOK_SECONDS)

    async def check(self, session: str, number: int, stop: bool, seconds: float) -> ToolResult:
        """Waits a while for it to end, so that polling does not burn steps."""
        if (job := self._jobs.get(number)) is None or job.order.turn.request.session != session:
            raise ToolError(f"There is no job {number}. A job ends when Raven does.")
        if stop and not job.outcome.done():
            await _stop(job)
            self._jobs.pop(number, None)
            return _noted(job.take_output(), "stopped")
        await asyncio.wait([job.outcome], timeout=seconds)
        if not job.outcome.done():
            age = time.monotonic() - job.began
            return _noted(job.take_output(), f"job {number} is running, for {age:.0f} s")
        self._jobs.pop(number, None)
        result = job.outcome.result()
        text = job.held + result.text
        return _noted(text, "exit code 0") if result.status == "ok" else replace(result, text=text)

    async def close(self) -> None:
        await asyncio.gather(*map(_stop, self._jobs.values()))


async def _stop(job: Job) -> None:
    job.outcome.cancel()
    await asyncio.wait([job.outcome])
    await job.process.stop()


def _noted(output: str, note: str, failed: bool = False) -> ToolResult:
    return ToolResult(
        f"{output.rstrip()}\n[{note}]".lstrip("\n"), status="error" if failed else "ok"
    )
