"""Puts a turn's spans in the order that they began, with the turns that it started among them."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from raven_kernel import Json
from raven_tracing.costs import cost_of_call
from raven_tracing.folder import Folder
from raven_tracing.payloads import Incomplete
from raven_tracing.spans import (
    EndSpan,
    HistorySpan,
    JoinedSpan,
    ModelSpan,
    Span,
    ToolSpan,
    TurnSpan,
)
from raven_tracing.summaries import Summary, summary_of
from raven_tracing.traces import Trace

DEEPEST = 50


@dataclass(frozen=True)
class Row:
    """`offset` is the milliseconds from the start of the outermost turn to that of its own."""

    span: Span
    trace: Trace
    summary: Summary
    depth: int
    offset: float

    @property
    def at(self) -> float:
        return self.offset + self.span.at

    @property
    def ms(self) -> float:
        return self.summary.ms if isinstance(self.span, TurnSpan) else self.span.ms

    @property
    def cost(self) -> float | None:
        if isinstance(self.span, ModelSpan):
            return cost_of_call(self.span, self.trace)
        return self.summary.cost if isinstance(self.span, TurnSpan) else None

    def fields(self) -> Json:
        own = self.span.model_dump(mode="json")
        return own | {"depth": self.depth, "offset": self.offset, "ms": self.ms, "cost": self.cost}

    def payloads(self) -> Json:
        """What each of the span's ids stands for, by the name of its field."""
        stored = self.trace.payloads

        def prompt(ref: str) -> Json:
            found = stored.prompt(ref)
            tools = [_read(stored.tool, each) for each in found.tools]
            return {"system": _read(stored.text, found.system), "tools": tools}

        readers: dict[type, dict[str, Callable[[str], Any]]] = {
            TurnSpan: {"request": stored.request, "setup": stored.setup},
            JoinedSpan: {"request": stored.request},
            ModelSpan: {"prompt": prompt, "input": stored.messages, "output": stored.message},
            ToolSpan: {"tool": stored.tool, "result": stored.message, "returned": stored.message},
            EndSpan: {"text": stored.text},
        }
        mine = readers.get(type(self.span), {})
        return {name: _read(reader, getattr(self.span, name)) for name, reader in mine.items()}


def rows_of(folder: Folder, root: Trace) -> list[Row]:
    # One pass over the files finds every generation.
    since = root.file.parent.name if root.file else ""
    children = defaultdict(list)
    for each in folder.search((e for e in folder.files() if e.parent.name >= since), b'"parent":"'):
        children[each.turn.parent].append(each)

    def rows(trace: Trace, depth: int) -> list[Row]:
        offset = round((trace.turn.start - root.turn.start).total_seconds() * 1000, 1)
        summary = summary_of(trace)
        inner = (span for span in trace.spans if not isinstance(span, TurnSpan | HistorySpan))
        groups = [[Row(span, trace, summary, depth + 1, offset)] for span in inner]
        if depth < DEEPEST:
            groups += [rows(child, depth + 1) for child in children.pop(trace.id, [])]
        groups.sort(key=lambda group: group[0].at)
        return [Row(trace.turn, trace, summary, depth, offset), *(r for g in groups for r in g)]

    return rows(root, 0)


def _read(reader: Callable[[str], Any], ref: str) -> Any:
    try:
        return reader(ref) if ref else None
    except Incomplete:
        return {"missing": ref}
