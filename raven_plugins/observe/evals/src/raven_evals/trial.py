"""One run of one task by one variant, in a workspace and a session of its own."""

import asyncio
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from raven_evals.asking import masked
from raven_evals.checks import Checker
from raven_evals.endings import Finding, Verdict, fault_of
from raven_evals.judge import JUDGE, is_traced, store
from raven_evals.suite import Task, files_to_copy
from raven_evals.variants import Variant
from raven_kernel import (
    SESSIONS,
    Event,
    Json,
    MemoryStore,
    ModelAnswered,
    Notice,
    Plugin,
    Raven,
    RavenError,
    Reply,
    Turn,
    TurnStarted,
    Usage,
    explain,
    hookimpl,
    tr,
)
from raven_prices import caches_for_an_hour, cost_of


@dataclass(frozen=True)
class Checked:
    check: str
    verdict: Verdict
    why: str
    model_labelled: bool


@dataclass
class Result:
    """`cost` is in US dollars, and `None` if a price is not known."""

    task: str
    variant: str
    repetition: int
    verdict: Verdict = "infra"
    model_labelled: bool = False
    checks: list[Checked] = field(default_factory=list)
    traces: list[str] = field(default_factory=list)
    needed_approval: bool = False
    usage: Usage = Usage()
    cost: float | None = 0
    seconds: float = 0


@dataclass
class Bench:
    """What all the trials of a run share. `beside` is the suite's folder."""

    beside: Path
    judge: str | None
    trust: bool
    tell: Callable[[str], None]


class Meter:
    """Adds each answer to a result. Only hooks learn which model really gave it."""

    watches = (ModelAnswered,)

    def __init__(self, result: Result) -> None:
        self._result = result

    @hookimpl
    async def on_event(self, event: ModelAnswered, raven: Raven) -> None:
        result, sent, usage = self._result, event.request, event.response.usage
        result.usage += usage
        cost = cost_of(sent.model, usage, raven.clock.now(), hour=caches_for_an_hour(sent))
        if cost is None or result.cost is None or usage == Usage():
            result.cost = None
        else:
            result.cost += cost


def raven_for(variant: Variant, workspace: Path) -> Raven:
    """The checks stand in for the plugin's judge, and nobody will undo anything here."""
    own: Json = {"workspace": workspace, "without": [*variant.options["without"], "undo"]}
    return Raven(**variant.options | own, services={SESSIONS: MemoryStore(), JUDGE: None})


class Trial:
    def __init__(self, bench: Bench, task: Task, variant: Variant, repetition: int) -> None:
        self._bench, self._task, self._variant = bench, task, variant
        self._result = Result(task.name, variant.name, repetition)
        self._session = f"eval-{os.urandom(6).hex()}"
        self._turns: list[Turn] = []
        self._replies: list[Reply] = []

    async def run(self) -> Result:
        result = self._result
        with tempfile.TemporaryDirectory(prefix="raven-eval-", ignore_cleanup_errors=True) as name:
            workspace = Path(name).resolve()
            try:
                self._furnish(workspace)
                async with raven_for(self._variant, workspace) as raven:
                    raven.listeners.append(self._watch)
                    # Not among `raven.plugins`, or a replay of the trace would miss it.
                    raven.hooks.add(Plugin("eval", "evals", object, module=Meter(result)))
                    await self._examine(raven)
            except (OSError, RavenError) as error:
                result.verdict = "infra"
                result.checks.append(Checked("run", "infra", explain(error), False))
            finally:
                for turn in self._turns[:1]:
                    shutil.rmtree(turn.output_folder, ignore_errors=True)
        return result

    def _furnish(self, workspace: Path) -> None:
        task, beside = self._task, self._bench.beside
        for path in files_to_copy(task, beside):
            (workspace / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(beside / str(task.folder) / path, workspace / path)
        for name, text in task.files.items():
            (workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (workspace / name).write_text(text, "utf-8")

    async def _examine(self, raven: Raven) -> None:
        result, began = self._result, time.perf_counter()
        # A prompt is for the model: as a command it could change the mode, or grant a right.
        raven.slash_commands.clear()
        fault = await self._converse(raven)
        result.seconds = round(time.perf_counter() - began, 3)
        result.needed_approval = any(turn.unattended for turn in self._turns)
        found = [("turn", fault)] if fault else await self._check(raven)
        result.checks = [
            Checked(name, each.verdict, masked(raven, each.why), each.model_labelled)
            for name, each in found
        ]
        whole = _overall(found)
        result.verdict, result.model_labelled = whole.verdict, whole.model_labelled
        if is_traced(raven):
            result.traces = [reply.trace for reply in self._replies]
        for trace in result.traces:
            await store(raven, trace, replace(whole, why=f"{result.task}: {whole.why}"), "eval")

    async def _converse(self, raven: Raven) -> Finding | None:
        deadline = time.monotonic() + self._task.seconds
        for prompt in self._task.messages:
            running = raven.submit(raven.request(prompt, session=self._session))
            _, late = await asyncio.wait([running], timeout=deadline - time.monotonic())
            while not running.done():  # a turn that is still in the queue cannot be stopped
                await raven.stop(self._session)
                await asyncio.wait([running], timeout=0.1)
            self._replies.append(reply := running.result())
            if late:
                text = tr("it took more than {seconds:g} s", seconds=self._task.seconds)
                return Finding("fail", text)
            if fault := fault_of(self._turns[-1] if self._turns else None, reply):
                return fault
        return None

    async def _check(self, raven: Raven) -> list[tuple[str, Finding]]:
        checker = Checker(
            raven,
            self._replies,
            list((await raven.service(SESSIONS).read(self._session)).messages),
            self._variant.users,
            self._bench.judge,
            self._bench.trust,
        )
        found = []
        for check in self._task.checks:
            try:
                found.append((str(check), await checker.check(check)))
            except (OSError, RavenError) as error:
                found.append((str(check), Finding("infra", explain(error))))
        return found

    def _watch(self, event: Event, turn: Turn | None) -> None:
        match event:
            case TurnStarted(request) if turn and request.session == self._session:
                self._turns.append(turn)
            case Notice(text):
                self._bench.tell(text)


def _overall(found: list[tuple[str, Finding]]) -> Finding:
    """A failure is one whatever else could not be checked."""
    for verdict in ("fail", "infra"):
        if these := [(name, each) for name, each in found if each.verdict == verdict]:
            why = "; ".join(f"{name}: {each.why}" for name, each in these)
            labelled = all(each.model_labelled for _, each in these)
            return Finding(these[0][1].verdict, why[:2000], labelled)
    return Finding("pass", tr("every check held"), any(each.model_labelled for _, each in found))
