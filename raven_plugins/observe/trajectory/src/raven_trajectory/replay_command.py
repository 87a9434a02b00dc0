"""`raven trajectory replay`. It exits 0 at the recording's end, 2 short of it, 1 on bad usage."""

import asyncio
import json
import sys
from contextlib import redirect_stdout
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from raven_kernel import (
    ConfigError,
    RavenError,
    Reply,
    json_option,
    print_json,
    raven_options,
    shorten,
    tr,
    visible,
    with_raven,
)

if TYPE_CHECKING:
    from raven_trajectory.comparing import Divergence
    from raven_trajectory.outcome import Outcome

SHOWN_CHARACTERS = 600


class OwnStatuses(click.Command):
    """Here 2 means a divergence, so bad usage must not exit with it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            raise RavenError(error.format_message()) from None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.UsageError, ConfigError) as error:
            raise RavenError(str(error)) from None


@click.command(cls=OwnStatuses)
@click.argument("source")
@click.option("--strict/--warn", help="Stop at the first divergence, or list them all (default).")
@click.option(
    "--live-from",
    type=click.IntRange(min=0),
    metavar="N",
    help="From model call N on, counted from 0, use the real model and real tools.",
)
@raven_options
@json_option
def replay(
    source: str, strict: bool, live_from: int | None, options: dict[str, Any], as_json: bool
) -> None:
    """Run the loop and the plugins on a recording's answers and results.

    SOURCE is a bundle, a report, or the id of a trace or an attempt.
    """
    from raven_trajectory import replaying
    from raven_trajectory.player import Plan
    from raven_trajectory.sources import open_source

    replaying.check_whole(bundle := open_source(source))
    traces = bundle.traces
    if live_from is not None and live_from >= (steps := sum(len(e.steps) for e in traces)):
        raise RavenError(
            tr("The recording has {count} model call(s), counted from 0.", count=steps)
        )
    with redirect_stdout(sys.stderr):
        outcome = asyncio.run(replaying.replay(traces, Plan(strict, live_from), options))
    reply = None
    if outcome.handover:
        reply = with_raven(partial(replaying.go_on_live, outcome.handover), **options)
    if as_json:
        counts = {"model_calls": outcome.steps, "tool_calls": len(outcome.calls)}
        told = {name: getattr(outcome, name) for name in ("stopped", "divergences", "notes")}
        print_json(counts | told | {"reply": reply})
    else:
        _tell(outcome, reply)
    if reply:
        sys.exit(0 if reply.status == "answered" else 1)
    sys.exit(2 if outcome.stopped else 0)


def excerpts(*values: Any) -> list[str]:
    """Two values, from just before where they part."""
    old, new = (json.dumps(e, ensure_ascii=False) for e in values)
    parted = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), None)
    start = max((min(len(old), len(new)) if parted is None else parted) - SHOWN_CHARACTERS // 4, 0)
    return ["…" * bool(start) + shorten(e[start:], SHOWN_CHARACTERS) for e in (old, new)]


def describe(divergence: "Divergence") -> str:
    old, new = excerpts(divergence.recorded, divergence.live)
    return visible(
        tr(
            "{kind} {index}, {field}\n  recorded: {old}\n  live:     {new}",
            **vars(divergence),
            old=old,
            new=new,
        )
    )


def _tell(outcome: "Outcome", reply: Reply | None) -> None:
    for note in outcome.notes:
        click.echo(visible(note), err=True)
    for divergence in outcome.divergences:
        click.echo(describe(divergence))
    if reply:
        click.echo(visible(reply.error or reply.text))
    endings = {
        None: tr("Replayed to the end."),
        "diverged": tr("Stopped at the first divergence."),
        "exhausted": tr("The recording ran out."),
        "live": tr("Went on live, as the trace {trace}.", trace=reply and reply.trace),
    }
    counts = tr(
        "{steps} model call(s), {calls} tool call(s), {divergences} divergence(s).",
        steps=outcome.steps,
        calls=len(outcome.calls),
        divergences=len(outcome.divergences),
    )
    click.echo(f"{endings[outcome.stopped]} {counts}")
