"""Replays an attempt, each turn on the history that it was recorded with."""

from collections.abc import Sequence
from contextvars import copy_context
from dataclasses import replace
from typing import Any

from raven_kernel import (
    APPROVER,
    CLOCK,
    SESSIONS,
    Event,
    Json,
    MemoryStore,
    Notice,
    Raven,
    Reply,
    Service,
    Turn,
    tr,
)
from raven_tracing import HistorySpan, Incomplete, ModelSpan, ToolSpan, Trace
from raven_trajectory.bundle import Bundle
from raven_trajectory.comparing import Paths
from raven_trajectory.outcome import Handover, Outcome
from raven_trajectory.player import Plan, Player, places_of
from raven_trajectory.rules import settle_rules
from raven_trajectory.stage import lend_missing_tools, stage


async def replay(traces: Sequence[Trace], plan: Plan, options: Json) -> Outcome:
    """`options` are those of `Raven()`. Raises `Incomplete` before it plays a damaged recording."""
    for trace in traces:
        check_complete(trace)
    # A stage speaks the recording's language.
    outcome, outside = Outcome(), copy_context()

    def note(event: Event, turn: Turn | None) -> None:
        if isinstance(event, Notice) and event.plugin and event.level == "warning":
            outcome.notes += {event.text} - set(outcome.notes)

    for trace in traces:
        setup, player = trace.payloads.setup(trace.turn.setup), Player(trace, plan, outcome)
        store = MemoryStore()
        services: dict[Service[Any], object] = {
            SESSIONS: store,
            CLOCK: player.clock,
            APPROVER: player,
        }
        async with stage(setup, trace, player, services, options | {"listener": note}) as raven:
            on = {name for name, each in raven.plugins.items() if each.state == "on"}
            if absent := sorted(set(setup.plugins) - on):
                note(Notice(outside.run(_not_on, absent), plugin=player.name), None)
            lend_missing_tools(raven, trace)
            settle_rules(raven.home, trace, Paths.between(setup.places, places_of(raven)))
            for history in trace.of(HistorySpan)[:1]:
                messages = trace.payloads.messages(history.messages)
                await store.create(trace.turn.session, raven.workspace, messages)
            await player.play(raven)
        if outcome.stopped:
            break
    return outcome


def _not_on(names: Sequence[str]) -> str:
    return tr("Recorded with plugins that are not on here: {names}.", names=", ".join(names))


async def go_on_live(handover: Handover, raven: Raven) -> Reply:
    """An ordinary turn of a new session, with this machine's model, tools and permissions."""
    request = raven.request("(taken up again)")
    here = Paths.between(handover.places, places_of(raven))
    messages = [
        replace(here.message(each), turn=request.id if each.turn == handover.turn else each.turn)
        for each in handover.messages
    ]
    await raven.service(SESSIONS).create(request.session, raven.workspace, messages)
    return await raven.submit(request)


def check_whole(bundle: Bundle) -> None:
    """To pass over a damaged span would be to replay another run."""
    traces, counts = bundle.traces, bundle.manifest.counts
    if not traces:
        raise Incomplete(tr("The recording holds no turn."))
    found = {
        "spans": sum(len(trace.spans) for trace in traces),
        "model_calls": sum(len(trace.of(ModelSpan)) for trace in traces),
        "tool_calls": sum(len(trace.of(ToolSpan)) for trace in traces),
    }
    if found["spans"] < len(bundle.spans) or any(n < counts.get(k, 0) for k, n in found.items()):
        raise Incomplete(tr("A line of the recording's spans.jsonl is missing or damaged."))
    for trace in traces:
        check_complete(trace)


def check_complete(trace: Trace) -> None:
    """That every payload which a replay reads is there and well formed."""
    payloads = trace.payloads
    payloads.setup(trace.turn.setup)
    if payloads.request(trace.turn.request).id != trace.id:
        raise Incomplete(tr("The request of the turn {id} is another's.", id=trace.id))
    for span in trace.spans:
        match span.span:
            case "history":
                payloads.messages(span.messages)
            case "joined":
                payloads.request(span.request)
            case "model":
                payloads.messages(span.input)
                list(map(payloads.tool, payloads.prompt(span.prompt).tools))
                list(map(payloads.message, filter(None, [span.output])))
            case "tool":
                list(map(payloads.tool, filter(None, [span.tool])))
                list(map(payloads.message, {span.result, span.returned or span.result}))
            case "end":
                payloads.text(span.text)
    if [call.n for call in trace.calls] != list(range(len(trace.calls))) and trace.end:
        raise Incomplete(tr("A tool call of the turn {id} is missing.", id=trace.id))
