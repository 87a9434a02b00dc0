"""`raven import`."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from raven_kernel import (
    Raven,
    config_option,
    json_option,
    phrase,
    print_json,
    print_table,
    tr,
    visible,
    with_raven,
)

if TYPE_CHECKING:
    from raven_importer.report import Outcome

AGENTS = ("claude-code", "hermes", "nanobot", "raven")
KINDS = ("memory", "skills", "chats", "servers")
NOTHING = phrase("Found nothing to import. Name another folder with --from.")


def choices(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        json_option,
        click.option(
            "--from",
            "folder",
            type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
            help="Read this agent's folder, or the agents' folders in this one.",
        ),
        click.option(
            "--kind", "kinds", multiple=True, type=click.Choice(KINDS), help="Only this kind."
        ),
        click.option(
            "--agent", "names", multiple=True, type=click.Choice(AGENTS), help="Only this agent."
        ),
    ):
        command = option(command)
    return command


@click.group("import")
def import_() -> None:
    """Bring memory, skills, chats and MCP servers from other agents."""


@import_.command()
@choices
def scan(names: Sequence[str], kinds: Sequence[str], folder: Path | None, as_json: bool) -> None:
    """Count what other agents hold."""
    from raven_importer.agents import find_agents
    from raven_importer.report import Report
    from raven_importer.summary import print_details

    rows: list[dict[str, Any]] = []
    outcomes: list[Outcome] = []
    for agent in find_agents(names, folder):
        for kind in _chosen(kinds):
            found = getattr(agent, kind)(Report(agent.name, kind, outcomes))
            count = sum(len(each[1]) if kind == "memory" else 1 for each in found)
            rows.append({"agent": agent.name, "kind": kind, "count": count, "folder": agent.folder})
    failures = [each for each in outcomes if each.state == "failed"]
    if as_json:
        print_json({"found": rows, "failed": failures})
        return
    print_table(list(row.values()) for row in rows)
    print_details(failures)
    if not rows:
        click.echo(tr(NOTHING))


@import_.command()
@choices
@click.option("--dry-run", is_flag=True, help="Say what would come, and bring nothing.")
@click.option("-y", "--yes", is_flag=True, help="Add MCP servers without asking.")
@click.option("--channels", is_flag=True, help="Also bring chats that others may have written in.")
@click.option("--annotate", is_flag=True, help="Let memory learn from the chats. This costs money.")
@config_option
def run(
    names: Sequence[str],
    kinds: Sequence[str],
    folder: Path | None,
    as_json: bool,
    dry_run: bool,
    yes: bool,
    channels: bool,
    annotate: bool,
    config: str | None,
) -> None:
    """Bring what has not come yet. The other agents' files are only read."""
    from raven_config import settings_path
    from raven_importer.agents import find_agents
    from raven_importer.chats import bring_chats
    from raven_importer.job import Job, secrets_of
    from raven_importer.ledger import open_ledger
    from raven_importer.memory import bring_memory
    from raven_importer.report import Report
    from raven_importer.servers import bring_servers
    from raven_importer.skills import bring_skills
    from raven_importer.summary import print_counts, print_details

    agents, kinds, usual = find_agents(names, folder), _chosen(kinds), Raven(config=config)
    bringers = {"memory": bring_memory, "skills": bring_skills, "chats": bring_chats}
    outcomes: list[Outcome] = []

    async def bring(raven: Raven) -> None:
        job = Job(raven, ledger, dry_run, annotate, channels, secrets_of(agents))
        for agent in agents:
            for kind in (kind for kind in kinds if kind in bringers):
                await bringers[kind](job, agent, Report(agent.name, kind, outcomes))

    with open_ledger(usual.home, dry_run) as ledger:
        needs = ["memory"] if not dry_run and (annotate or "memory" in kinds) else []
        with_raven(bring, config=config, plugins=needs, without=["mcp"])
        agrees = None if dry_run else (lambda name, launch: True) if yes else _ask
        for agent in agents if "servers" in kinds else ():
            report = Report(agent.name, "servers", outcomes)
            bring_servers(agent, report, ledger, settings_path(config), agrees)
    turn_on = _to_turn_on(usual, outcomes, annotate)
    if as_json:
        print_json({"dry_run": dry_run, "items": outcomes, "turn_on": turn_on})
    else:
        print_counts(outcomes)
        print_details(outcomes)
        for name in turn_on:
            click.echo(
                tr("To use it, run: raven config set plugins.{name}.enabled true", name=name)
            )
        if dry_run or not outcomes:
            click.echo(tr("This was a dry run: nothing came.") if outcomes else tr(NOTHING))
    sys.exit(any(each.state == "failed" for each in outcomes))


def _chosen(kinds: Sequence[str]) -> list[str]:
    return [kind for kind in KINDS if kind in (kinds or KINDS)]


def _ask(name: str, launch: str) -> bool:
    if not sys.stdin.isatty():
        return False
    click.echo(visible(f"{name}: {launch}"), err=True)
    return click.confirm(tr("Add this MCP server?"), err=True)


def _to_turn_on(raven: Raven, outcomes: Sequence["Outcome"], annotate: bool) -> list[str]:
    """The plugins that are off, but needed for what has come."""
    came = {each.kind for each in outcomes if each.state not in ("skipped", "failed")}
    needed = {
        "memory": "memory" in came or (annotate and "chats" in came),
        "skills": "skills" in came,
        "mcp": "servers" in came,
    }

    def is_on(name: str) -> bool:
        switches = raven.config.switches(name) if name in raven.settings.plugins else None
        return switches.enabled if switches else name != "memory"

    return [name for name, is_needed in needed.items() if is_needed and not is_on(name)]
