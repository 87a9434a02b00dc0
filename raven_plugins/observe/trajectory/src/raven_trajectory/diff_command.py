"""`raven trajectory diff`. As diff does, it exits 0 for the same, 1 if not, and 2 for trouble."""

import sys
from typing import TYPE_CHECKING

import click

from raven_kernel import ConfigError, RavenError, json_option, print_json, print_table, tr, visible
from raven_trajectory.replay_command import excerpts

if TYPE_CHECKING:
    from raven_tracing import Trace
    from raven_trajectory.diffing import Parting, Totals


@click.command()
@click.argument("a")
@click.argument("b")
@json_option
def diff(a: str, b: str, as_json: bool) -> None:
    """Show where two runs part. Times and folders do not count."""
    from raven_trajectory import diffing

    try:
        parting, left, right = diffing.diff(_traces(a), _traces(b))
    except RavenError as error:
        raise ConfigError(str(error)) from None
    if as_json:
        print_json({"same": not parting, "difference": parting, "a": left, "b": right})
    else:
        for name, totals in (("A", left), ("B", right)):
            if step := totals.from_step:
                text = tr("The other took up {run} at its model call {step}.", run=name, step=step)
                click.echo(text)
        click.echo(_describe(parting) if parting else tr("The runs are the same."))
        click.echo()
        print_table(zip(_headings(), ["A", *_cells(left)], ["B", *_cells(right)], strict=True))
    sys.exit(1 if parting else 0)


def _traces(source: str) -> "list[Trace]":
    from raven_trajectory.sources import open_source

    if not (traces := open_source(source).traces):
        raise RavenError(tr("{source} holds no turn.", source=source))
    return traces


def _describe(parting: "Parting") -> str:
    kinds = {"llm": tr("model call"), "tool": tr("tool call"), "reply": tr("reply")}
    a, b = excerpts(parting.a, parting.b)
    text = tr(
        "They part at {kind} {index}, in {field}\n  A: {a}\n  B: {b}",
        kind=kinds[parting.kind],
        index="/".join(map(str, dict.fromkeys(parting.index))),
        field=parting.field,
        a=a,
        b=b,
    )
    return visible(text)


def _headings() -> list[str]:
    counts = tr("turns"), tr("steps"), tr("tool calls"), tr("tokens in"), tr("tokens out")
    return ["", tr("model"), *counts, tr("seconds"), tr("ending")]


def _cells(run: "Totals") -> list[str]:
    counts = run.turns, run.steps, run.tool_calls, run.input_tokens, run.output_tokens
    return [", ".join(run.models), *(f"{n:,}" for n in counts), f"{run.seconds:.2f}", run.ending]
