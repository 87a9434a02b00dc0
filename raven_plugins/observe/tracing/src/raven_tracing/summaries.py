"""Finds the newest turns, and sums each one up."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from raven_kernel import Usage
from raven_tracing.costs import cost_of_turn
from raven_tracing.folder import Folder
from raven_tracing.payloads import Incomplete
from raven_tracing.spans import ModelSpan
from raven_tracing.traces import Trace

FIRST_CHARACTERS = 200


@dataclass(frozen=True)
class Summary:
    trace: str
    start: datetime
    session: str
    parent: str | None
    status: str
    steps: int
    ms: float
    usage: Usage
    cost: float | None
    text: str


def summary_of(trace: Trace) -> Summary:
    turn, end = trace.turn, trace.end
    return Summary(
        trace=trace.id,
        start=turn.start,
        session=turn.session,
        parent=turn.parent,
        status=end.status if end else "unfinished",
        steps=len(trace.steps),
        ms=end.at if end else round(max(span.at + span.ms for span in trace.spans), 1),
        usage=sum((span.usage for span in trace.of(ModelSpan)), Usage()),
        cost=cost_of_turn(trace),
        text=first_words(trace, turn.request),
    )


def first_words(trace: Trace, request: str) -> str:
    with suppress(Incomplete):
        return trace.payloads.request(request).text.strip()[:FIRST_CHARACTERS]
    return ""


def newest(folder: Folder, most: int, session: str | None, failed: bool) -> list[Trace]:
    """Stops at the first file that was last written before all that it has found began."""
    found: list[Trace] = []
    lag = 0.0  # of the file system's clock, which may be a server's
    for file in folder.files(session):
        with suppress(FileNotFoundError):
            written = file.stat().st_mtime
            if len(found) >= most:
                found = _newest(found, most)
                start = found[-1].turn.start.astimezone(UTC)
                if file.parent.name < f"{start:%F}" or written + lag < start.timestamp():
                    break
            for trace in folder.search([file], b'"status":"failed"' if failed else b""):
                lag = max(lag, trace.turn.start.timestamp() - written)
                if not failed or (trace.end and trace.end.status == "failed"):
                    found.append(trace)
    return _newest(found, most)


def _newest(traces: list[Trace], most: int) -> list[Trace]:
    return sorted(traces, key=lambda trace: trace.turn.start, reverse=True)[:most]
