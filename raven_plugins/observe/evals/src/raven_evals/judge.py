"""Labels finished turns, in the background."""

import asyncio
from contextlib import suppress
from typing import Any

from raven_evals.asking import COMPLETION, ask, case_of, masked
from raven_evals.endings import Finding, fault_of
from raven_evals.settings import Settings
from raven_kernel import REHEARSAL, Origin, Raven, RavenError, Reply, Service, Turn, in_thread, tr

MAX_PENDING = 32
# Time for whoever awaits the reply to print it, before a provider is perhaps imported.
HEAD_START_SECONDS = 0.02


class Judge:
    def __init__(self, raven: Raven, settings: Settings) -> None:
        self._raven, self._settings = raven, settings
        self._pending: set[asyncio.Task[None]] = set()

    def take(self, turn: Turn, reply: Reply) -> None:
        """Called as the turn ends, by the task that goes on to deliver the reply."""
        unreal = turn.request.ephemeral or self._raven.find(REHEARSAL)
        wanted = self._settings.judge and is_traced(self._raven) and reply.status != "cancelled"
        if wanted and not unreal and len(self._pending) < MAX_PENDING:
            task = asyncio.create_task(self._label(turn, reply, asyncio.current_task()))
            self._pending.add(task)
            task.add_done_callback(self._pending.discard)

    async def close(self) -> None:
        try:
            if self._pending:
                # The kernel gives a plugin this long to stop.
                patience = 0.9 * self._raven.settings.limits.hook_seconds
                await asyncio.wait(self._pending, timeout=patience)
        finally:
            for task in self._pending:
                task.cancel()
            await asyncio.gather(*self._pending, return_exceptions=True)

    async def _label(self, turn: Turn, reply: Reply, delivery: asyncio.Task[Any] | None) -> None:
        if delivery:
            await asyncio.wait([delivery])
        await asyncio.sleep(HEAD_START_SECONDS)
        if found := fault_of(turn, reply) or await self._ask(turn, reply):
            await store(self._raven, reply.trace, found, "judge")

    async def _ask(self, turn: Turn, reply: Reply) -> Finding | None:
        messages = turn.session.messages
        # A hook or another loop has answered, and the history does not say what was asked.
        if not (own := [each for each in messages if each.turn == reply.trace]):
            return None
        case = case_of(own, reply.text, earlier=messages[: messages.index(own[0])])
        # The turn is over and its trace is closed, so this is background work in its session.
        request = self._raven.request("", session=reply.session, origin=Origin.UPKEEP)
        own_turn, seconds = Turn(self._raven, request), self._settings.judge_seconds
        with suppress(RavenError):
            return await ask(own_turn, self._settings.judge_model, COMPLETION, case, seconds)
        return None


JUDGE = Service[Judge]("judge")


def is_traced(raven: Raven) -> bool:
    return "tracing" in raven.plugins and raven.plugins["tracing"].state == "on"


async def store(raven: Raven, trace: str, found: Finding, source: str) -> None:
    """A verdict that cannot be written is reported, and fails nothing."""
    why = masked(raven, found.why)

    def write() -> None:
        from raven_trajectory import add_verdict

        add_verdict(raven.home, trace, found.verdict, source, why, found.model_labelled)

    try:
        await in_thread(write)
    except (OSError, RavenError) as error:
        await raven.report("evals", tr("a verdict was not stored"), error, None)
