"""Traces as lines for a terminal."""

import json
import shutil
import textwrap
from collections.abc import Iterator

import click
from rich.cells import cell_len, set_cell_size

from raven_kernel import Usage, print_table, tr, visible
from raven_tracing.spans import (
    EndSpan,
    HookSpan,
    JoinedSpan,
    ModelSpan,
    RemarkSpan,
    ToolSpan,
    TurnSpan,
)
from raven_tracing.summaries import Summary, first_words
from raven_tracing.waterfall import Row

NARROWEST_LABEL = 16
NARROWEST_BAR = 8


def draw_list(summaries: list[Summary]) -> None:
    head = tr("time"), tr("trace"), tr("session"), tr("status"), tr("steps"), tr("took")
    rows = [(*head, tr("tokens"), tr("cost"))]
    for each in summaries:
        about = f"{each.start.astimezone():%m-%d %H:%M}", each.trace, each.session, each.status
        figures = str(each.steps), _time(each.ms), _tokens(each.usage), _dollars(each.cost)
        rows.append((*about, *figures))
    taken = sum(max(map(cell_len, column)) + 2 for column in zip(*rows, strict=True))
    room = max(shutil.get_terminal_size((160, 0)).columns - taken, NARROWEST_LABEL)
    texts = [tr("message"), *(each.text for each in summaries)]
    print_table((*row, _fit(_line(text), room)) for row, text in zip(rows, texts, strict=True))


def draw_waterfall(rows: list[Row]) -> None:
    width = shutil.get_terminal_size((120, 0)).columns
    head = tr("took"), tr("1st word"), tr("tokens"), tr("cost")
    figures = _columns([head, *map(_figures, rows)])
    digits = len(str(len(rows)))
    room = width - digits - 1 - cell_len(figures[0])
    bar = room * 2 // 5 if room * 2 // 5 > NARROWEST_BAR else 0
    label = max(room - bar, NARROWEST_LABEL)
    total = max(row.at + row.ms for row in rows) or 1
    summary = rows[0].summary
    lines = [
        _line(f"{summary.trace} {summary.start.astimezone():%F %T} {summary.session}"),
        " " * (digits + 1 + label + bar) + figures[0],
    ]
    for number, row in enumerate(rows, 1):
        title, *notes = map(_line, _describe(row))
        indent = "  " * min(row.depth, label // 4)
        drawn = _fit(indent + title, label) + _bar(row.at / total, row.ms / total, bar)
        lines.append(f"{number:>{digits}} {drawn}{figures[number]}")
        if isinstance(row.span, RemarkSpan):
            notes = _wrapped(" ".join(notes), width - digits - len(indent) - 3)
        lines += (f"{'':{digits}} {indent}  {note}" for note in notes if note)
    click.echo("\n".join(_fit(line.rstrip(), width).rstrip() for line in lines))


def _wrapped(text: str, cells: int) -> list[str]:
    widest = 1 if cell_len(text) == len(text) else 2
    return textwrap.wrap(text, max(cells // widest, NARROWEST_LABEL), max_lines=8)


def _describe(row: Row) -> Iterator[str]:
    """Its title, and then whatever else is worth a line."""
    match span := row.span:
        case TurnSpan():
            name = span.trace if row.depth else ""
            yield tr("turn {trace}", trace=name).strip() + f": {row.summary.text}"
            if not row.trace.end:
                yield tr("It has not ended: it is still running, or its process died.")
        case ModelSpan():
            yield from _describe_model(span)
        case ToolSpan():
            yield from _describe_tool(span)
        case JoinedSpan():
            yield tr("joined: {text}", text=first_words(row.trace, span.request))
        case HookSpan():
            yield tr("hook {plugin}.{hook}", plugin=span.plugin, hook=span.hook)
            yield span.decided and tr("decided: {what}", what=span.decided)
            yield span.error and tr("failed: {why}", why=span.error)
        case RemarkSpan():
            yield f"{span.plugin}:"
            yield span.text
        case EndSpan():
            yield span.status
            yield span.error
            slowest = sorted(span.hooks.items(), key=lambda pair: -pair[1])
            if spent := ", ".join(f"{name} {_time(ms)}" for name, ms in slowest if ms >= 1):
                yield tr("all hooks: {times}", times=spent)


def _describe_model(span: ModelSpan) -> Iterator[str]:
    remarks = [each for each in (span.purpose, span.finish) if each not in ("main", "stop")]
    yield " ".join([span.fallback or span.model, *(f"({each})" for each in remarks)])
    for failure in span.failures:
        yield tr(
            "{model} failed after {time}: {why}",
            model=failure.model,
            time=_time(failure.at - span.at),
            why=f"{failure.kind}: {failure.message}",
        )
    if not span.output:
        yield tr("no answer")


def _describe_tool(span: ToolSpan) -> Iterator[str]:
    status = "" if span.status == "ok" else f"[{span.status}] "
    yield f"{status}{span.name} {json.dumps(span.arguments, ensure_ascii=False)}"
    if approval := span.approval:
        answers = {True: tr("granted"), False: tr("refused"), None: tr("nobody was there")}
        answer = " ".join([answers[approval.granted], approval.reason])
        yield tr("waited {time} for approval: {answer}", time=_time(approval.ms), answer=answer)


def _figures(row: Row) -> tuple[str, ...]:
    match span := row.span:
        case TurnSpan():
            return _time(row.ms), "", _tokens(row.summary.usage), _dollars(row.cost)
        case ModelSpan():
            word = _time(span.first_word - span.at) if span.first_word else ""
            return _time(row.ms), word, _tokens(span.usage), _dollars(row.cost)
    return "" if isinstance(span, JoinedSpan | RemarkSpan | EndSpan) else _time(row.ms), "", "", ""


def _columns(rows: list[tuple[str, ...]]) -> list[str]:
    """Aligned to the right, and without a column that has only its heading."""
    lines = [""] * len(rows)
    for column in zip(*rows, strict=True):
        if any(column[1:]):
            width = max(map(cell_len, column)) + 2
            for n, cell in enumerate(column):
                lines[n] += " " * (width - cell_len(cell)) + cell
    return lines


def _bar(start: float, length: float, width: int) -> str:
    if not width:
        return ""
    cells = width - 1
    first = min(max(int(start * cells), 0), cells - 1)
    return (" " * (first + 1) + ("█" * round(length * cells) or "▏")).ljust(width)[:width]


def _line(text: str) -> str:
    return visible(" ".join(text[:2000].split()))


def _fit(text: str, width: int) -> str:
    if cell_len(text) > width:
        return set_cell_size(text, width - 1) + "…"
    return set_cell_size(text, width)


def _time(ms: float) -> str:
    if ms < 999.5:
        return f"{max(ms, 0):.0f} ms"
    minutes, seconds = divmod(round(ms / 1000), 60)
    return f"{minutes}m {seconds:02}s" if minutes else f"{ms / 1000:.1f} s"


def _tokens(usage: Usage) -> str:
    return f"{usage.input_tokens:,}→{usage.output_tokens:,}"


def _dollars(cost: float | None) -> str:
    return "?" if cost is None else f"${cost:.4f}"
