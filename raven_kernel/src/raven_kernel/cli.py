"""The root command. Subcommands come from `raven.commands`, each imported when it is called."""

import asyncio
import atexit
import gc
import json
import sys
from contextlib import redirect_stdout
from typing import Any

import click

from raven_kernel.app import Raven
from raven_kernel.errors import ConfigError, RavenError, explain, suggest
from raven_kernel.plugins import installed


class Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *installed().select(group="raven.commands").names})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for entry in installed().select(group="raven.commands", name=cmd_name):
            try:
                command: click.Command = entry.load()
            except Exception as error:
                return _broken(cmd_name, error)
            return command
        return self.commands.get(cmd_name)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        known = self.list_commands(ctx)
        if args[0] not in known and not ctx.resilient_parsing:
            ctx.fail(f"No installed plugin has the command {args[0]!r}. {suggest(args[0], known)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RavenError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(2 if isinstance(error, ConfigError) else 1)
        except KeyboardInterrupt:
            ctx.exit(130)


def _broken(name: str, error: Exception) -> click.Command:
    """A broken command must not take `raven --help` down with it."""

    def fail(**_: object) -> None:
        raise RavenError(f"The command {name} failed to load: {explain(error)}")

    lenient = {"ignore_unknown_options": True, "allow_extra_args": True}
    return click.Command(name, lenient, fail, help="(failed to load)")


@click.group(cls=Root, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="raven-kernel", prog_name="raven")
def main() -> None:
    """An AI agent made of plugins. Try: raven run "What is in this folder?" """
    # Most objects are made by imports and live to the end. Looking among them for garbage, while
    # starting and again at exit, took a fifth of a one-shot.
    gc.freeze()
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


@main.group()
def plugins() -> None:
    """See the installed plugins."""


@plugins.command("list")
@click.option(
    "-p", "--plugin", "extra", multiple=True, metavar="NAME_OR_FILE.py", help="Add a plugin."
)
@click.option("--config", type=click.Path(), help="Use another settings file.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def list_plugins(extra: tuple[str, ...], config: str | None, as_json: bool) -> None:
    """Start the configured plugins, and say how each one fared."""

    async def start() -> Raven:
        async with Raven(plugins=extra, config=config) as raven:
            return raven

    with redirect_stdout(sys.stderr):
        found = sorted(asyncio.run(start()).plugins.values(), key=lambda plugin: plugin.name)
    if as_json:
        rows = [
            {
                "name": each.name,
                "state": each.state,
                **({"error": each.error} if each.error else {}),
            }
            for each in found
        ]
        click.echo(json.dumps(rows, indent=2))
        return
    for each in found:
        click.echo(f"{each.name:16} {each.state:7} {each.error or ''}".rstrip())
