"""The `otel` plugin: exports each turn by OTLP. The SDK is loaded when the first one has ended."""

from collections.abc import AsyncIterator

from raven_kernel import (
    REHEARSAL,
    Event,
    Finding,
    Raven,
    RavenError,
    Service,
    TurnStarted,
    hookimpl,
    tr,
)
from raven_otel.outbox import Outbox
from raven_otel.settings import Settings, check_protocol, switched_off_by
from raven_tracing import TRACER

__all__ = ["Settings"]

OUTBOX = Service[Outbox]("otel_outbox")
provides = [OUTBOX]
requires = [TRACER]


@hookimpl
async def register_services(
    raven: Raven, settings: Settings
) -> AsyncIterator[dict[object, object]]:
    outbox, sinks = Outbox(raven, settings), raven.service(TRACER).sinks
    if not switched_off_by():
        check_protocol(settings)
        if not raven.find(REHEARSAL):
            sinks.append(outbox.add)
    yield {OUTBOX: outbox}
    await outbox.close()


@hookimpl
async def on_event(event: Event, raven: Raven) -> None:
    if isinstance(event, TurnStarted):
        raven.service(OUTBOX).note(event.request)


@hookimpl
def diagnose(probe: bool, settings: Settings) -> list[Finding]:
    if name := switched_off_by():
        text = tr("Nothing is exported, because of {variable}.", variable=name)
        return [Finding("otel", "warning", text, tr("Unset it."))]
    if not probe:
        return [Finding("otel", "ok", tr("Traces go to {host}.", host=settings.host))]
    from raven_otel.exporting import Exporter

    try:
        Exporter(settings).probe()
    except RavenError as error:
        mend = tr("Start the collector, or check plugins.otel.endpoint and its headers.")
        return [Finding("otel", "problem", str(error), mend)]
    return [Finding("otel", "ok", tr("{host} accepts traces.", host=settings.host))]
