"""Plays the world's part in one recorded turn: the model, the tools and the person."""

import os
import re
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from raven_kernel import (
    Approval,
    Ask,
    Control,
    Emit,
    Event,
    Model,
    ModelError,
    ModelRequest,
    ModelResponse,
    Provider,
    Raven,
    RavenError,
    Reply,
    TextDelta,
    ToolCall,
    ToolFinished,
    ToolResult,
    ToolStarted,
    Turn,
    TurnRequest,
    TurnStarted,
    hookimpl,
    tr,
)
from raven_tracing import HookSpan, JoinedSpan, ModelSpan, ToolSpan, Trace
from raven_trajectory.clock import IN_A_TURN, RecordedClock
from raven_trajectory.comparing import Divergence, Histories, Paths, neutral, view
from raven_trajectory.outcome import Handover, Outcome

Kind = Literal["llm", "tool", "reply"]
UPWARDS = re.compile(r"(?<![\w.])\.\.(?![\w.])")


@dataclass(frozen=True)
class Plan:
    """`keep` has the model calls whose messages the outcome is to hold."""

    strict: bool = False
    live_from: int | None = None
    keep: Collection[int] = ()


@dataclass
class Joining:
    request: TurnRequest

    def settle(self, reply: Reply) -> None:
        """Nobody waits for it."""


class Player(Provider, Control):
    """A plugin that is also the only provider, the approver, and the turn's scheduler."""

    name = "replay"
    leads = True

    def __init__(self, trace: Trace, plan: Plan, outcome: Outcome) -> None:
        self._trace, self._payloads = trace, trace.payloads
        self._plan, self._outcome = plan, outcome
        self.clock = RecordedClock(trace.turn.start)
        self._steps: dict[str, deque[ModelSpan]] = {}
        for span in trace.of(ModelSpan):
            self._steps.setdefault(span.purpose, deque()).append(span)
        self._attempts: dict[str, Iterator[Exception | ModelResponse]] = {}
        self._calls, self._joining = deque(trace.calls), deque(trace.of(JoinedSpan))
        # For the turn's own message, and then for each that joined it.
        self._recalled: list[list[str]] = [[]]
        for each in trace.spans:
            if isinstance(each, JoinedSpan):
                self._recalled.append([])
            elif isinstance(each, HookSpan) and each.recalled:
                self._recalled[-1].append(each.recalled)
        self._running: dict[str, tuple[int, ToolSpan]] = {}
        self._tools: tuple[list[str], list[str]] = [], []
        self._turn: Turn | None = None
        self._cut_short = trace.end is None or trace.end.status == "cancelled"

    async def play(self, raven: Raven) -> None:
        self._raven = raven
        self._places = self._payloads.setup(self._trace.turn.setup).places
        live = places_of(raven)
        self._to_live = Paths.between(self._places, live)
        # Results are fed as they were recorded, so the live side holds the paths of both.
        self._neutral = neutral(self._places, live)
        self._histories = Histories(self._neutral)
        reply = await raven.submit(self._request(self._trace.turn.request))
        if not (self.stopped or self._cut_short):
            self._compare_ending(reply)
        self._outcome.replies.append(reply)

    @hookimpl
    async def register_providers(self) -> list[Provider]:
        return [self]

    @hookimpl(tryfirst=True)
    async def dispatch_turn(self, request: TurnRequest, raven: Raven) -> Reply:
        IN_A_TURN.set(True)
        return await raven.spine.dispatch(request)

    @hookimpl(tryfirst=True)
    async def on_event(self, event: Event, turn: Turn | None) -> None:
        if turn and isinstance(event, TurnStarted) and self._turn is None:
            self._turn, turn.control = turn, self
        elif turn is not self._turn or self.stopped:
            return
        elif isinstance(event, ToolStarted):
            self._compare_call(event.call)
        elif isinstance(event, ToolFinished) and event.call.id in self._running:
            index, span = self._running.pop(event.call.id)
            if span.status != "cancelled":
                self._differ("tool", index, "status", span.status, event.result.status)

    @hookimpl
    async def add_context(self, turn: Turn) -> str | None:
        return "\n".join(self._recalled[-1 - len(self._joining)]) if turn is self._turn else None

    @hookimpl(tryfirst=True)
    async def call_model(self, request: ModelRequest, turn: Turn) -> ModelResponse:
        steps = self._steps.get(request.purpose) if turn is self._turn else None
        if request.purpose == "main" and turn is self._turn and not self.stopped:
            self._compare_request(request, steps[0] if steps else None, turn)
        if self.stopped or not steps:
            raise _no_answer()
        self.clock.reach((span := steps.popleft()).at)
        self._attempts[request.purpose] = self._attempts_of(span)
        spares = tuple(Model(model=f"{self.name}/spare-{n}") for n in range(1, span.chain))
        request = replace(request, fallbacks=spares if span.chain else None)
        return await turn.raven.models.call(request, turn)

    @hookimpl(tryfirst=True)
    async def run_tool(self, call: ToolCall, turn: Turn) -> ToolResult:
        if call.id not in self._running:
            return ToolResult("Error: a replay runs no tool.", status="error")
        index, span = self._running[call.id]
        if span.status == "denied":
            self._differ("tool", index, "status", span.status, "ran")
        self.stopped |= span.status == "cancelled"
        turn.untrusted |= self._payloads.message(span.result).untrusted
        return self._result(span.returned or span.result)

    @hookimpl(trylast=True)
    async def after_tool_call(self, call: ToolCall, result: ToolResult) -> ToolResult | None:
        _, span = self._running.get(call.id, (0, None))
        if span and result.status == "denied":
            # The gates saw another folder above the workspace, and a secret in place of its mask.
            arguments = str(span.arguments)
            upwards = span.status == "denied" and bool(UPWARDS.search(arguments))
            as_recorded = upwards or "[secret:" in arguments
        else:
            as_recorded = bool(span and span.final_only)
        return self._result(span.result) if span and as_recorded else None

    def serves(self, model: Model) -> bool:
        return True

    async def complete(self, request: ModelRequest, emit: Emit) -> ModelResponse:
        attempt = next(self._attempts.get(request.purpose, iter(())), None)
        if attempt is None and request.purpose == "main":
            self._run_out("llm", self._outcome.steps - 1, "attempt", "made")
        if not isinstance(attempt, ModelResponse):
            raise attempt or _no_answer()
        if attempt.message.text:
            await emit(TextDelta(attempt.message.text))
        return attempt

    async def approve(self, call: ToolCall, asks: Sequence[Ask], turn: Turn) -> Approval | None:
        """A call that ran unasked may be asked about here, where the sandbox or a rule differs."""
        _, span = self._running.get(call.id, (0, None))
        if span is None or span.approval is None:
            return Approval(span is not None and span.status != "denied")
        granted = span.approval.granted
        return None if granted is None else Approval(granted, span.approval.reason)

    def take_injection(self) -> Joining | None:
        if self._turn and self._joining and self._joining[0].step <= self._turn.iteration:
            self.clock.reach((span := self._joining.popleft()).at)
            return Joining(self._request(span.request))
        return None

    def _compare_request(self, request: ModelRequest, span: ModelSpan | None, turn: Turn) -> None:
        outcome, index = self._outcome, self._outcome.steps
        if index == self._plan.live_from:
            back = Paths.between(places_of(self._raven), self._places)
            messages = [back.message(each) for each in turn.session.messages]
            outcome.handover = Handover(turn.request.id, messages, self._places)
            outcome.stopped, self.stopped = "live", True
            return
        outcome.steps += 1
        if index in self._plan.keep:
            outcome.requests[index] = request.messages
        if span is None:
            self._run_out("llm", index, "call", view(request.messages[-1], self._neutral))
            return
        recorded = self._payloads.messages(span.input)
        for field, old, new in self._histories.differences(recorded, request.messages):
            self._differ("llm", index, field, old, new)
        offered = (
            self._payloads.tool(ref).name for ref in self._payloads.prompt(span.prompt).tools
        )
        if (tools := (sorted(offered), sorted(e.name for e in request.tools))) != self._tools:
            self._tools = tools
            self._differ("llm", index, "tools", *tools)

    def _compare_call(self, call: ToolCall) -> None:
        index = len(self._outcome.calls)
        self._outcome.calls.append(replace(call, arguments=self._neutral(call.arguments)))
        if not self._calls:
            self._run_out("tool", index, "call", call.name)
            return
        self._running[call.id] = index, (span := self._calls.popleft())
        self._differ("tool", index, "name", span.name, call.name)
        self._differ("tool", index, "arguments", *self._neutral([span.arguments, call.arguments]))

    def _compare_ending(self, reply: Reply) -> None:
        assert self._trace.end
        if self._calls:
            self._differ("tool", len(self._outcome.calls), "call", self._calls[0].name, None)
        if self._steps.get("main"):
            self._differ("llm", self._outcome.steps, "call", "made", None)
        index, text = len(self._outcome.replies), self._payloads.text(self._trace.end.text)
        self._differ("reply", index, "text", *self._neutral([text, reply.text]))
        self._differ("reply", index, "status", self._trace.end.status, reply.status)

    def _differ(self, kind: Kind, index: int, field: str, recorded: Any, live: Any) -> None:
        if recorded != live and not self.stopped:
            self._outcome.divergences.append(Divergence(kind, index, field, recorded, live))
            if self._plan.strict:
                self._outcome.stopped, self.stopped = "diverged", True

    def _run_out(self, kind: Kind, index: int, field: str, live: Any) -> None:
        """A turn that was stopped, or whose process died, simply ends there."""
        if not self._cut_short:
            self._differ(kind, index, field, None, live)
            self._outcome.stopped = "exhausted"
        self.stopped = True

    def _attempts_of(self, span: ModelSpan) -> Iterator[Exception | ModelResponse]:
        for each in span.failures:
            yield ModelError(
                each.kind, each.message, retry_after=each.retry_after, window=each.window
            )
        if span.output:
            message = self._to_live.message(self._payloads.message(span.output))
            yield ModelResponse(message, span.usage, span.finish)
        elif not span.failures and self._trace.end and not self._cut_short:
            yield RavenError(self._trace.end.error)

    def _result(self, ref: str) -> ToolResult:
        message = self._payloads.message(ref)
        return ToolResult(message.text, message.images, message.status or "ok")

    def _request(self, ref: str) -> TurnRequest:
        turn, recorded = self._trace.turn, vars(self._payloads.request(ref))
        return self._raven.request(session=turn.session, origin=turn.origin, **recorded)


def _no_answer() -> RavenError:
    return RavenError(tr("The replay has no answer to this request."))


def places_of(raven: Raven) -> dict[str, str]:
    user = os.path.expanduser("~")
    return {"workspace": str(raven.workspace), "home": str(raven.home), "user": user}
