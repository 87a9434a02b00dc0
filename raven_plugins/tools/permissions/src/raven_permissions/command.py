"""`raven permissions`."""

import asyncio
import json
import os
import sys
from contextlib import redirect_stdout
from typing import get_args

import click

from raven_kernel import ConfigError, Deny, Json, Mode, Raven, ToolCall, Turn, default_home, tr
from raven_permissions.approver import further_scopes, standing_reason
from raven_permissions.gate import names_no_tool
from raven_permissions.rules import Rule
from raven_permissions.settings import Settings
from raven_permissions.store import Effect, Entry, editing, load
from raven_permissions.subjects import subject_of

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
here = click.option("--here", is_flag=True, help="Only in this workspace.")


@click.group()
def permissions() -> None:
    """See and change what runs without asking.

    A rule is a tool's name, with a pattern for its command, path or host, and any further rights:
    write_file(docs), 'exec(git push) +network', 'mcp_notes_*'.
    """


@permissions.command("list")
@as_json
def list_rules(as_json: bool) -> None:
    """List the rules, from the settings and from approvals."""
    raven = Raven()
    settings = raven.config.plugin_settings("permissions", Settings)
    rows = [
        {
            "effect": effect,
            "rule": str(rule),
            "workspace": None,
            "session": None,
            "source": "settings",
        }
        for effect in get_args(Effect)
        for rule in getattr(settings, effect)
    ]
    rows += [{**each.as_json(), "source": "stored"} for each in load(raven.home)]
    if as_json:
        click.echo(json.dumps(rows, indent=2))
        return
    for row in rows:
        where = (
            (row["session"] and tr("session {name}", name=row["session"]))
            or row["workspace"]
            or tr("everywhere")
        )
        source = tr("stored") if row["source"] == "stored" else tr("settings")
        click.echo(f"{row['effect']:6}{row['rule']}  ({where}; {source})")


@permissions.command()
@click.argument("rule")
@here
def allow(rule: str, here: bool) -> None:
    """Let the calls that match run without asking."""
    _add("allow", rule, here)


@permissions.command()
@click.argument("rule")
@here
def deny(rule: str, here: bool) -> None:
    """Refuse the calls that match, in every mode."""
    _add("deny", rule, here)


@permissions.command()
@click.argument("rule")
def remove(rule: str) -> None:
    """Remove a stored rule, as `list` shows it."""
    unwanted = _parse(rule)
    with editing(default_home()) as entries:
        if len(kept := [each for each in entries if each.rule != unwanted]) == len(entries):
            raise ConfigError(
                tr("No stored rule is {rule}. One in the settings is removed there.", rule=unwanted)
            )
        entries[:] = kept
    click.echo(tr("Removed {rule}.", rule=unwanted))


@permissions.command()
@click.argument("tool")
@click.argument("arguments", default="{}")
@click.option("--mode", type=click.Choice(get_args(Mode)), help="In this mode.")
@as_json
def explain(tool: str, arguments: str, mode: Mode | None, as_json: bool) -> None:
    """Say what a call would meet here, and why. Nothing is run.

    ARGUMENTS is a JSON object, or the tool's first argument: explain exec "rm -r build"
    """
    with redirect_stdout(sys.stderr):
        verdict, reasons = asyncio.run(_explain(tool, arguments, mode))
    lines = [verdict, *(f"  {reason}" for reason in reasons)]
    click.echo(
        json.dumps({"verdict": verdict, "reasons": reasons}) if as_json else "\n".join(lines)
    )


async def _explain(name: str, text: str, mode: Mode | None) -> tuple[str, list[str]]:
    async with Raven(plugins=["permissions"], settings={"mode": mode} if mode else {}) as raven:
        turn = Turn(raven, raven.request(""))
        tool = raven.tools.toolset(turn.request.rights).find(name)
        call = ToolCall("", name, tool.check(_arguments(text, tool.parameters)))
        asks = await raven.tools.verdicts(call, tool, turn)
        if isinstance(asks, Deny):
            return "deny", [asks.reason]
        reasons = [ask.reason for ask in asks]
        if not asks or raven.settings.mode == "full":
            return "allow", [
                *reasons,
                tr("Full mode skips the asking.") if asks else tr("Nothing objects."),
            ]
        settings = raven.plugins["permissions"].settings
        if why := standing_reason(subject_of(call, turn), asks, turn, settings):
            return "allow", [*reasons, why]
        return "ask", [
            *reasons,
            *(tr("A rule for it needs +{scope}.", scope=each) for each in further_scopes(asks)),
        ]


def _arguments(text: str, schema: Json) -> Json:
    try:
        if isinstance(parsed := json.loads(text), dict):
            return parsed
    except ValueError:
        pass
    return dict.fromkeys(list(schema.get("properties", ()))[:1], text)


def _add(effect: Effect, text: str, here: bool) -> None:
    rule = _parse(text)

    async def check() -> str | None:
        async with Raven() as raven:
            return names_no_tool(rule, raven)

    if complaint := asyncio.run(check()):
        raise ConfigError(complaint)
    with editing(default_home()) as entries:
        entries.append(Entry(effect, rule, os.path.realpath(".") if here else None))
    click.echo(tr("Added: {effect} {rule}", effect=effect, rule=rule))


def _parse(text: str) -> Rule:
    try:
        return Rule.parse(text)
    except ValueError as error:
        raise ConfigError(tr("{text!r} is not a rule: {why}.", text=text, why=error)) from None
