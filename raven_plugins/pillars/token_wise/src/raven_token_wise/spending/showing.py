"""Puts the ledger's sums into words, tables and a chart."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta

import click

from raven_kernel import Json, Turn, phrase, print_table, tr
from raven_token_wise.spending.caps import NAMES, Cap, dollars
from raven_token_wise.spending.ledger import Ledger
from raven_token_wise.spending.report import Selection, spent_of, summary
from raven_token_wise.spending.service import SPENDING

BAR = 30
CHARTED_DAYS = 31
HEADS = {
    "model": phrase("MODEL"),
    "session": phrase("SESSION"),
    "origin": phrase("ORIGIN"),
    "purpose": phrase("PURPOSE"),
}


async def in_chat(turn: Turn) -> str:
    spending, session = turn.raven.service(SPENDING), turn.request.session
    today, actor = turn.raven.clock.now().date(), turn.request.actor
    # The day's figures cover the owner's other conversations.
    whole = actor.role == "owner" and actor.private

    def lines(ledger: Ledger) -> Iterator[str]:
        own = summary(ledger, Selection(session=session))["total"]
        yield tr("This session: {figures}", figures=sentence(own))
        if whole:
            total = summary(ledger, Selection(today, today))["total"]
            yield tr("Today: {figures}", figures=sentence(total))
        for cap in spending.gate.caps:
            if whole or cap.scope != "day":
                yield standing(cap, spent_of(ledger, cap, today, session))

    found = await spending.books.aside(lambda ledger: list(lines(ledger)))
    return "\n".join(f"- {each}" for each in found)


def sentence(figures: Json) -> str:
    if not figures["calls"]:
        return tr("no calls")
    return tr(
        "{cost}; calls: {calls:,}; tokens: {read:,} in, {written:,} out; cache hit rate: {rate}",
        cost=_cost(figures),
        calls=figures["calls"],
        read=figures["input_tokens"],
        written=figures["output_tokens"],
        rate=_rate(figures),
    )


def standing(cap: Cap, spent: float | None) -> str:
    line = f"{tr(NAMES[cap.scope])}: "
    if spent is None:
        return line + cap.show(cap.limit)
    line += tr(
        "{spent} of {limit} ({share:.0%})",
        spent=cap.show(spent),
        limit=cap.show(cap.limit),
        share=spent / cap.limit if cap.limit else 1,
    )
    return f"{line} {tr('Background work was stopped.')}" if spent >= cap.background else line


def show(found: Json) -> None:
    total, days = found["total"], found["by_day"]
    click.echo(f"{days[0]['day']} - {days[-1]['day']}: {sentence(total)}")
    if total["unpriced_calls"]:
        click.echo(tr("Unpriced calls are not in the cost. Give their model a `price` table."))
    estimated = {name: total[f"{name}_calls"] for name in ("cancelled", "broken", "uncounted")}
    if any(estimated.values()):
        text = tr(
            "Estimated calls: {cancelled:,} cancelled, {broken:,} broken off, "
            "{uncounted:,} without token counts.",
            cancelled=estimated["cancelled"],
            broken=estimated["broken"],
            uncounted=estimated["uncounted"],
        )
        click.echo(text)
    click.echo()
    print_table(_chart(days))
    rows: list[Sequence[str]] = []
    for group, head in HEADS.items():
        rows += [[""] * 6, (tr(head), tr("CALLS"), tr("IN"), tr("OUT"), tr("CACHED"), tr("COST"))]
        rows += [_row(each[group] or tr("(not kept)"), each) for each in found[f"by_{group}"]]
    print_table(rows)
    if sum(each["calls"] for each in found["by_session"]) < total["calls"]:
        click.echo("\n" + tr("There are more sessions; --top shows them."))


def _chart(days: Sequence[Json]) -> Iterator[Sequence[str]]:
    """The bars are tokens once any call is unpriced, or its day would look free."""
    known = {date.fromisoformat(each["day"]): each for each in days}
    last = max(known)
    count = min((last - min(known)).days + 1, CHARTED_DAYS)
    shown = [last - timedelta(n) for n in reversed(range(count))]
    priced = all(each["cost"] is not None for each in days) and any(e["cost"] for e in days)
    sizes = {day: e["cost"] if priced else _tokens(e) for day, e in known.items() if day in shown}
    most = max(sizes.values()) or 1
    yield tr("DAY"), tr("TOKENS"), tr("COST"), tr("BY COST") if priced else tr("BY TOKENS")
    for day in shown:
        if figures := known.get(day):
            bar = "█" * round(BAR * sizes[day] / most) or "▏"
            yield str(day), f"{_tokens(figures):,}", _cost(figures), bar
        else:
            yield str(day), "-", "-", ""


def _row(name: str, figures: Json) -> Sequence[str]:
    counts = (f"{figures[each]:,}" for each in ("calls", "input_tokens", "output_tokens"))
    return name, *counts, _rate(figures), _cost(figures)


def _tokens(figures: Json) -> int:
    return int(figures["input_tokens"] + figures["output_tokens"])


def _cost(figures: Json) -> str:
    known, unpriced = dollars(figures["priced_cost"]), figures["unpriced_calls"]
    if not unpriced:
        return known
    if unpriced == figures["calls"]:
        return tr("unpriced")
    return tr("{cost} + {n:,} unpriced", cost=known, n=unpriced)


def _rate(figures: Json) -> str:
    return "-" if (rate := figures["cache_hit_rate"]) is None else f"{rate:.0%}"
