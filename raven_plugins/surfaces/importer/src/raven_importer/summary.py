"""Tells a person what came, what did not, and what to turn on."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import click

from raven_importer.report import Outcome
from raven_kernel import phrase, print_table, tr, visible

MAX_NAMED = 5
STATES = {
    "new": phrase("new"),
    "updated": phrase("updated"),
    "unchanged": phrase("unchanged"),
    "skipped": phrase("skipped"),
    "failed": phrase("failed"),
}


def print_counts(outcomes: Sequence[Outcome]) -> None:
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for each in outcomes:
        counts[each.agent, each.kind][each.state] += each.count
    print_table(
        (
            *group,
            ", ".join(f"{count[key]} {tr(word)}" for key, word in STATES.items() if count[key]),
        )
        for group, count in counts.items()
    )


def print_details(outcomes: Sequence[Outcome]) -> None:
    """Those with the same reason share a line. Every failure is named."""
    names: dict[tuple[str, str, str, str], list[str]] = defaultdict(list)
    for each in outcomes:
        if each.state != "unchanged" and (each.detail or each.kind != "memory"):
            names[each.state, each.agent, each.kind, each.detail].append(each.name)
    for (state, agent, kind, detail), named in names.items():
        if state != "failed" and len(named) > MAX_NAMED:
            named = [*named[:MAX_NAMED], tr("and {count} more", count=len(named) - MAX_NAMED)]
        line = f"{tr(STATES[state])}: {agent} {kind}: {', '.join(named)}"
        click.echo(visible(" ".join(f"{line}{': ' * bool(detail)}{detail}".splitlines())))
