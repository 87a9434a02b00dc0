"""`raven usage`."""

from datetime import date, datetime, timedelta
from typing import Any

import click

from raven_kernel import Raven, json_option, print_json, raven_options, tr
from raven_token_wise import Settings
from raven_token_wise.spending.caps import caps_of

DEFAULT_DAYS = 30
DAY = click.DateTime(["%Y-%m-%d"])


@click.command()
@click.option("--days", type=click.IntRange(1, 36_500), help="The last N days; default: 30.")
@click.option("--since", type=DAY, metavar="YYYY-MM-DD", help="The first day.")
@click.option("--until", type=DAY, metavar="YYYY-MM-DD", help="The last day.")
@click.option("--all", "everything", is_flag=True, help="Every day in the ledger.")
@click.option("-s", "--session", metavar="NAME", help="One session, with its subagents.")
@click.option("--top", type=click.IntRange(1, 10**9), default=10, help="How many sessions to list.")
@raven_options
@json_option
def usage(
    days: int | None,
    since: datetime | None,
    until: datetime | None,
    everything: bool,
    session: str | None,
    top: int,
    options: dict[str, Any],
    as_json: bool,
) -> None:
    """Show what model calls have cost, and how near each cap is."""
    from raven_token_wise.spending.ledger import opened
    from raven_token_wise.spending.report import Selection, spent_of, summary
    from raven_token_wise.spending.showing import show, standing

    if sum(map(bool, (days, since, everything))) > 1:
        raise click.UsageError(tr("Give only one of --days, --since and --all."))
    raven = Raven(**options)
    today = raven.clock.now().date()
    last = until.date() if until else today
    first = since.date() if since else date.min
    if days or not (since or everything or session):
        first = last - min(timedelta((days or DEFAULT_DAYS) - 1), last - date.min)
    if first > last:
        raise click.UsageError(tr("--since is after the last day, {day}.", day=last))

    on = _is_on(raven, options)
    caps = caps_of(raven.config.plugin_settings("token_wise", Settings)) if on else []
    with opened(raven.home) as ledger:
        found = summary(ledger, Selection(first, last, session), top)
        spent = {cap: spent_of(ledger, cap, today, session) for cap in caps}
    if as_json:
        period = {"since": None if first == date.min else first, "until": last}
        limits = [vars(cap) | {"spent": amount} for cap, amount in spent.items()]
        print_json({"format": 1, "recording": on, **period, **found, "caps": limits})
        return
    if found["total"]["calls"]:
        show(found)
    elif session:
        click.echo(tr("No calls are recorded for the session {name!r}.", name=session))
    elif first == date.min or not ledger.file.exists():
        click.echo(tr("No calls are recorded yet."))
    else:
        click.echo(tr("No calls are recorded in this period. --all shows every day."))
    if not on:
        click.echo(tr("Recording is off. `raven plugins enable token_wise` turns it on."))
    if spent:
        click.echo("\n" + "\n".join(standing(cap, amount) for cap, amount in spent.items()))


def _is_on(raven: Raven, options: dict[str, Any]) -> bool:
    """Told from the settings: to start the plugins would launch their servers."""
    switches, profile = raven.config.switches("token_wise"), raven.config.profile
    if "token_wise" in (*options["without"], *profile.without):
        return False
    only = options["only"] or profile.only
    named = "token_wise" in (*options["plugins"], *profile.plugins, *(only or ()))
    return named or bool(switches and switches.enabled and (only is None or switches.required))
