"""`raven plugins`. What a subcommand needs is imported when it runs, to keep `--help` quick."""

import os
import shlex
import subprocess
import sys
from dataclasses import asdict
from importlib.util import find_spec
from typing import Any

import click

from raven_kernel import (
    Config,
    ConfigError,
    config_option,
    default_home,
    json_option,
    print_json,
    print_table,
    raven_options,
    tr,
)
from raven_manager.new import new
from raven_manager.survey import survey
from raven_manager.talk import remark, say

names_argument = click.argument("names", nargs=-1, required=True, metavar="NAME...")
yes_option = click.option("-y", "--yes", is_flag=True, help="Go on without asking.")


@click.group()
def plugins() -> None:
    """Find, install and write plugins."""


plugins.add_command(new)


@plugins.command("list")
@raven_options
@json_option
def list_plugins(options: dict[str, Any], as_json: bool) -> None:
    """Start the configured plugins, and say how each one fared."""
    raven, faults = survey(options)
    found = sorted(raven.plugins.values(), key=lambda plugin: plugin.name)
    if as_json:
        print_json(
            [
                {"name": e.name, "state": e.state, **({"error": e.error} if e.error else {})}
                for e in found
            ]
        )
    else:
        print_table((each.name, each.state, each.error or "") for each in found)
    if faults:
        raise ConfigError("\n".join(faults))


@plugins.command()
@click.argument("name")
@raven_options
@json_option
def show(name: str, options: dict[str, Any], as_json: bool) -> None:
    """Say where a plugin comes from, what it adds and how it is set."""
    from raven_manager.showing import describe, print_facts

    facts, faults = describe(name, options)
    (print_json if as_json else print_facts)(facts)
    if faults:
        raise ConfigError("\n".join(faults))


@plugins.command()
@click.argument("words", nargs=-1)
@config_option
@json_option
def search(words: tuple[str, ...], config: str | None, as_json: bool) -> None:
    """List the plugins in the catalogues that match all of the words."""
    from raven_manager.catalogues import other_entries, own_entries
    from raven_manager.distributions import scan, without_login

    others, failures, remarks = other_entries(_settings(config))
    wanted, installed = " ".join(words).casefold().split(), scan()
    rows: list[dict[str, Any]] = [
        asdict(each)
        | {"install": without_login(each.install), "installed": each.distribution in installed}
        for each in sorted([*own_entries(), *others], key=lambda each: each.name)
        if all(word in f"{each.name} {each.description}".casefold() for word in wanted)
    ]
    if as_json:
        print_json(rows)
    elif rows:
        mark = tr("installed")
        print_table(
            (row["name"], mark * row["installed"], row["catalogue"], row["description"])
            for row in rows
        )
    else:
        remark(tr("No plugin in the catalogues matches."))
    for text in (*remarks[:20], *failures):
        remark(text)
    if failures:
        sys.exit(1)


@plugins.command()
@click.argument("wanted", nargs=-1, metavar="[NAME|PATH|URL]...")
@click.option("-e", "--editable", multiple=True, metavar="PATH", help="Run it from its folder.")
@click.option("-U", "--upgrade", is_flag=True, help="Upgrade what is already installed.")
@click.option("--from", "place", metavar="PLACE", help="Take Raven's own plugins from here.")
@yes_option
@config_option
def install(
    wanted: tuple[str, ...],
    editable: tuple[str, ...],
    upgrade: bool,
    place: str | None,
    yes: bool,
    config: str | None,
) -> None:
    """Install plugins by catalogue name, path, URL or requirement."""
    from raven_manager import installing
    from raven_manager.distributions import scan
    from raven_manager.ours import installed_from, named_source
    from raven_manager.targets import Resolver

    if not (wanted or editable):
        raise click.UsageError(tr("Name a plugin. `raven plugins search` lists some."))
    installed = scan()
    source = named_source(place) if place else installed_from(installed)
    resolver = Resolver(_settings(config), installed, source, upgrade, yes)
    found = [*map(resolver.resolve, wanted), *(resolver.resolve(e, True) for e in editable)]
    if targets := list(dict.fromkeys(filter(None, found))):
        if not (arrived := installing.install(targets, installed, source, upgrade)):
            say(tr("Nothing was installed."))
        sys.exit(not (arrived and installing.report_arrivals(arrived, config)))


@plugins.command()
@names_argument
@yes_option
@config_option
def uninstall(names: tuple[str, ...], yes: bool, config: str | None) -> None:
    """Remove plugins, by their names."""
    from raven_manager import uninstalling

    uninstalling.uninstall(names, config, yes)


@plugins.command()
@names_argument
@config_option
def enable(names: tuple[str, ...], config: str | None) -> None:
    """Turn plugins on in the settings file."""
    from raven_manager.switching import switch

    switch(names, True, config)


@plugins.command()
@names_argument
@yes_option
@config_option
def disable(names: tuple[str, ...], yes: bool, config: str | None) -> None:
    """Turn plugins off in the settings file."""
    from raven_manager.switching import switch

    switch(names, False, config, yes)


@plugins.command(
    context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False}
)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[DIR] [PYTEST ARGS]...")
def test(arguments: tuple[str, ...]) -> None:
    """Run pytest in Raven's own environment, installing it there if it is missing."""
    if not find_spec("pytest"):
        from raven_manager.installing import install_pytest

        remark(tr("Installing pytest in Raven's environment."))
        install_pytest()
    # With -P, a plugin's project folder cannot pass for its package.
    if status := subprocess.run([sys.executable, "-P", "-m", "pytest", *arguments]).returncode:
        from raven_manager.distributions import is_uninstalled_project

        if is_uninstalled_project(folder := next(filter(os.path.isdir, arguments), ".")):
            text = tr(
                "It is not installed. First run: raven plugins install -e {folder}",
                folder=shlex.quote(folder),
            )
            remark(text)
    sys.exit(status)


def _settings(option: str | None) -> Config:
    from raven_config import settings_path

    return Config(default_home(), settings_path(option) if option else None)
