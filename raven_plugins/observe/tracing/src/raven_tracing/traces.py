"""One turn's spans, together."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from raven_kernel import Json
from raven_tracing.payloads import Incomplete, Payloads
from raven_tracing.spans import (
    EndSpan,
    HistorySpan,
    JoinedSpan,
    ModelSpan,
    Span,
    ToolSpan,
    TurnSpan,
    read_span,
)

S = TypeVar("S")


@dataclass
class Trace:
    """`lines` are the `spans` as they were written. `file` is `None` for one from a bundle."""

    turn: TurnSpan
    payloads: Payloads
    file: Path | None = None
    spans: list[Span] = field(default_factory=list)
    lines: list[Json] = field(default_factory=list)

    @property
    def id(self) -> str:
        return self.turn.trace

    @property
    def end(self) -> EndSpan | None:
        """`None` while it runs, or if its process died."""
        return next(iter(self.of(EndSpan)), None)

    @property
    def steps(self) -> list[ModelSpan]:
        """The loop's own model calls."""
        return [span for span in self.of(ModelSpan) if span.purpose == "main"]

    @property
    def calls(self) -> list[ToolSpan]:
        """In the model's order, whichever ended first."""
        return sorted(self.of(ToolSpan), key=lambda span: span.n)

    def of(self, kind: type[S]) -> list[S]:
        return [span for span in self.spans if isinstance(span, kind)]

    def refs(self) -> set[str]:
        """The id of every payload that it needs, whether that is there or not."""
        found: set[str] = set()
        payloads = self.payloads

        def messages(ref: str) -> None:
            while ref and ref not in found:
                found.add(ref)
                _, link = next(payloads.links(ref))
                found.update(link.add)
                ref = link.after

        def prompt(ref: str) -> None:
            found.add(ref)
            found.update([payloads.prompt(ref).system, *payloads.prompt(ref).tools])

        def follow(way: Callable[[str], None], ref: str) -> None:
            with suppress(Incomplete):
                way(ref)

        for span in self.spans:
            match span:
                case TurnSpan():
                    found.update([span.request, span.setup])
                case HistorySpan():
                    follow(messages, span.messages)
                case JoinedSpan():
                    found.add(span.request)
                case ModelSpan():
                    follow(prompt, span.prompt)
                    follow(messages, span.input)
                    found.add(span.output)
                case ToolSpan():
                    found.update([span.tool, span.result, span.returned])
                case EndSpan():
                    found.add(span.text)
        return found - {""}


def traces_of(lines: Iterable[Any], payloads: Payloads, file: Path | None = None) -> list[Trace]:
    """In the order that they began. A turn that was taken up again is there twice, by one id."""
    traces: list[Trace] = []
    newest: dict[str, Trace] = {}
    for line in lines:
        if isinstance(span := read_span(line), TurnSpan):
            traces.append(Trace(span, payloads, file))
            newest[span.trace] = traces[-1]
        if span and (trace := newest.get(span.trace)):
            trace.spans.append(span)
            trace.lines.append(line)
    return traces
