"""`raven upkeep`."""

import sys
from typing import Any

import click

from raven_kernel import Raven, json_option, print_json, print_table, raven_options, tr, with_raven
from raven_upkeep import UPKEEP, Outcome


@click.command()
@json_option
@raven_options
def upkeep(as_json: bool, options: dict[str, Any]) -> None:
    """Do the background work that is waiting, now.

    Exit status: 0 no job failed, 1 one did.
    """

    async def run(raven: Raven) -> list[Outcome]:
        service = raven.find(UPKEEP)
        return await service.run() if service else []

    outcomes = with_raven(run, **options)
    if as_json:
        print_json(outcomes)
    elif outcomes:
        print_table((each.job, _said(each)) for each in outcomes)
    else:
        click.echo(tr("No plugin that is on has background work."))
    sys.exit(int(any(each.status == "failed" for each in outcomes)))


def _said(outcome: Outcome) -> str:
    match outcome.status:
        case "failed":
            return tr("failed: {why}", why=outcome.reason)
        case "capped":
            return tr("held back by a cap: {why}", why=outcome.reason)
        case "postponed":
            return tr("left to the running Raven that has the model")
    return tr("up to date (model calls: {count})", count=outcome.model_calls)
