"""The root command. Subcommands come from `raven.commands`, each imported when it is called."""

import atexit
import gc
import inspect
import os
import sys
from typing import Any

import click

from raven_kernel.config import stated_language
from raven_kernel.errors import ConfigError, RavenError, explain, suggest
from raven_kernel.language import KERNEL, LANGUAGE, catalogue, tr
from raven_kernel.plugins import installed
from raven_kernel.text import visible


class Root(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        LANGUAGE.set(language := stated_language())
        if language != "en":
            _translate_click(language)
            _translate_help(self, KERNEL)
        return super().main(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(installed().select(group="raven.commands").names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for entry in installed().select(group="raven.commands", name=cmd_name):
            try:
                command = entry.load()
                if not isinstance(command, click.Command):
                    raise RavenError(tr("{entry} is not a click command.", entry=entry.value))
            except (Exception, SystemExit) as error:
                return _broken(cmd_name, error)
            if LANGUAGE.get() != "en":
                _translate_help(command, entry.module.partition(".")[0])
            return command
        return None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        known = self.list_commands(ctx)
        if args[0] not in known and not ctx.resilient_parsing:
            text = tr("No installed plugin has the command {name!r}.", name=args[0])
            ctx.fail(f"{text} {suggest(args[0], known)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RavenError as error:
            click.echo(visible(tr("Error: {message}", message=error)), err=True)
            ctx.exit(2 if isinstance(error, ConfigError) else 1)
        except KeyboardInterrupt:
            ctx.exit(130)


def _broken(name: str, error: BaseException) -> click.Command:
    """A broken command must not take `raven --help` down with it."""

    def fail(**_: object) -> None:
        raise RavenError(
            tr("The command {name} failed to load: {why}", name=name, why=explain(error))
        )

    lenient = {"ignore_unknown_options": True, "allow_extra_args": True}
    return click.Command(name, lenient, fail, help=tr("(failed to load)"))


def _translate_click(language: str) -> None:
    """click's own words go through gettext's one global domain, which takes only compiled files."""
    translate = catalogue(KERNEL, language).gettext
    ours = {
        "_": translate,
        "ngettext": lambda one, many, count: translate(one if count == 1 else many),
    }
    for name, module in list(sys.modules.items()):
        if name.startswith("click."):
            vars(module).update({key: ours[key] for key in ours.keys() & vars(module)})


def _translate_help(command: click.Command, package: str) -> None:
    translate = catalogue(package, LANGUAGE.get()).gettext
    described: list[Any] = [command, *command.params]
    for each in described:
        if text := getattr(each, "help", None):
            each.help = translate(inspect.cleandoc(text))
    # click cuts a summary at a space, and leaves nothing of a sentence that has none.
    sentence, stop, _ = (command.help or "").partition("。")
    if stop:
        command.short_help = sentence + stop
    for subcommand in getattr(command, "commands", {}).values():
        _translate_help(subcommand, package)


@click.group(cls=Root, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="raven-kernel", prog_name="raven")
def main() -> None:
    """An AI agent made of plugins. Try: raven run "What is in this folder?" """
    # Most objects are made by imports and live to the end. Looking among them for garbage, while
    # starting and again at exit, took a fifth of a one-shot.
    gc.freeze()
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # Otherwise pydantic reads every installed distribution once more, for plugins of its own.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
