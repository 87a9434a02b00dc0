"""The `tracing` plugin: each turn is recorded as spans, from the kernel's events."""

from collections.abc import AsyncIterator
from importlib import import_module
from typing import TYPE_CHECKING

from raven_kernel import REDACTOR, Event, Raven, Service, Turn, hookimpl
from raven_tracing.segment import masked
from raven_tracing.settings import Settings
from raven_tracing.tracer import Tracer

if TYPE_CHECKING:
    from raven_tracing.costs import cost_of_turn
    from raven_tracing.folder import Folder
    from raven_tracing.payloads import Incomplete, Payloads
    from raven_tracing.spans import (
        EndSpan,
        HistorySpan,
        HookSpan,
        JoinedSpan,
        ModelSpan,
        Moment,
        RemarkSpan,
        Setup,
        Span,
        ToolDefinition,
        ToolSpan,
        TurnSpan,
        read_span,
    )
    from raven_tracing.traces import Trace, traces_of

__all__ = [
    "TRACER",
    "EndSpan",
    "Folder",
    "HistorySpan",
    "HookSpan",
    "Incomplete",
    "JoinedSpan",
    "ModelSpan",
    "Moment",
    "Payloads",
    "RemarkSpan",
    "Settings",
    "Setup",
    "Span",
    "ToolDefinition",
    "ToolSpan",
    "Trace",
    "TurnSpan",
    "cost_of_turn",
    "masked",
    "read_span",
    "traces_of",
]

TRACER = Service[Tracer]("tracer")
provides_default = [TRACER]
uses = [REDACTOR]


@hookimpl
async def register_services(
    raven: Raven, settings: Settings
) -> AsyncIterator[dict[object, object]]:
    tracer = Tracer(raven, settings)
    raven.hooks.watchers.append(tracer.watch_hook)
    yield {TRACER: tracer}
    raven.hooks.watchers.remove(tracer.watch_hook)
    await tracer.close()


@hookimpl(tryfirst=True)
async def on_event(event: Event, turn: Turn | None, raven: Raven) -> None:
    await raven.service(TRACER).see(event, turn)


def __getattr__(name: str) -> object:
    """A run only writes, so it does not load what reads."""
    for module in ("folder", "payloads", "spans", "traces", "costs") if name in __all__ else ():
        if found := vars(import_module(f"raven_tracing.{module}")).get(name):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
