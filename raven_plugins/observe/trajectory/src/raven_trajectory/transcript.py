"""An attempt's steps, as text to read."""

import json
from collections.abc import Iterator, Sequence

from raven_kernel import shorten, tr, visible
from raven_tracing import (
    EndSpan,
    Incomplete,
    JoinedSpan,
    ModelSpan,
    Payloads,
    Span,
    ToolSpan,
    Trace,
    TurnSpan,
)
from raven_trajectory.ledger import Verdict

SHOWN_CHARACTERS = 4000


def transcript(traces: Sequence[Trace], verdicts: Sequence[Verdict]) -> str:
    parts = [
        _part(f"{each.label}  {each.source}  {each.ts.astimezone():%F %R}", each.why, each.notes)
        for each in verdicts
    ]
    step = 0
    for trace in traces:
        for span in trace.spans:
            try:
                parts += _told(span, trace.payloads, step)
            except Incomplete as error:
                parts.append(str(error))
            step += isinstance(span, ModelSpan) and span.purpose == "main"
    return visible("\n\n".join(parts).replace("\r\n", "\n")).expandtabs(4)


def _told(span: Span, payloads: Payloads, step: int) -> Iterator[str]:
    match span:
        case TurnSpan() | JoinedSpan():
            yield _part(tr("Request"), payloads.request(span.request).text)
        case ModelSpan(purpose="main"):
            title = tr("Model call {step}", step=step)
            failures = (f"{each.kind}: {each.message}" for each in span.failures)
            text = payloads.message(span.output).text if span.output else ""
            model = span.fallback or span.model
            yield _part(f"{title}  {model}  {span.ms / 1000:.2f} s", *failures, text)
        case ToolSpan():
            arguments = json.dumps(span.arguments, ensure_ascii=False)
            title = f"{span.name}  {span.status}  {span.ms / 1000:.2f} s"
            yield _part(title, arguments, payloads.message(span.result).text)
        case EndSpan():
            yield _part(tr("Ending: {status}", status=span.status), span.error)


def _part(title: str, *texts: str) -> str:
    """Indented, so that no line of a recording can pass for a title."""
    lines = (line for text in texts if text for line in shorten(text, SHOWN_CHARACTERS).split("\n"))
    return "\n  ".join([title.replace("\n", " "), *lines])
