"""`raven config`."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import click

from raven_config.editing import settings_path
from raven_kernel import (
    RavenError,
    config_option,
    json_option,
    print_json,
    raven_options,
    tr,
    visible,
)

keep_key_option = click.option(
    "--keep-key", is_flag=True, help="Let api_key go to the new vendor or address."
)


def _complete_key(context: click.Context, _: click.Parameter, begun: str) -> list[str]:
    from raven_config.completion import setting_keys

    with suppress(RavenError):
        return setting_keys(settings_path(context.params.get("config")), begun)
    return []


@click.group()
def config() -> None:
    """Read and change the settings."""


@config.command()
@click.argument("key", shell_complete=_complete_key)
@click.option("--reveal", is_flag=True, help="Print secrets too.")
@raven_options
@json_option
def get(key: str, reveal: bool, options: dict[str, Any], as_json: bool) -> None:
    """Print the value in force. The exit status is 1 if there is none."""
    from raven_config.showing import InForce
    from raven_config.values import written

    settings = InForce(options, key)
    value = settings.value(reveal)
    tell(settings.warnings)
    if as_json:
        print_json(value)
    elif value is not None:
        click.echo(visible(value if isinstance(value, str) else written(value)))
    sys.exit(1 if value is None else 0)


@config.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("key", shell_complete=_complete_key)
@click.argument("value")
@keep_key_option
@config_option
def set_(key: str, value: str, keep_key: bool, config: str | None) -> None:
    """Change one setting in the file, as in: raven config set limits.iterations 20"""
    from raven_config.changing import set_value

    tell(set_value(settings_path(config), key, value, keep_key))


@config.command()
@click.argument("key", shell_complete=_complete_key)
@keep_key_option
@config_option
def unset(key: str, keep_key: bool, config: str | None) -> None:
    """Remove a setting or a table from the file."""
    from raven_config.changing import unset_value

    tell(unset_value(settings_path(config), key, keep_key))


@config.command()
@config_option
def edit(config: str | None) -> None:
    """Open the file in $VISUAL or $EDITOR, and check it before it is saved."""
    from raven_config import by_hand

    tell(by_hand.edit(settings_path(config)))


@config.command()
@click.argument("key", required=False, shell_complete=_complete_key)
@raven_options
@json_option
def show(key: str | None, options: dict[str, Any], as_json: bool) -> None:
    """List the settings in force and where each comes from, with secrets hidden."""
    from raven_config.showing import InForce
    from raven_config.values import written

    settings = InForce(options, key)
    rows = list(settings.rows())
    sources = {
        "file": tr("file"),
        "variable": tr("variable"),
        "profile": tr("profile"),
        "option": tr("option"),
        "default": tr("default"),
    }
    if as_json:
        print_json(rows)
    for row in () if as_json else rows:
        value = tr("(not set)") if row["value"] is None else written(row["value"])
        name = row.get("name", "") if row["source"] != "file" else ""
        setting = f"{row['key']} = {value}"
        click.echo(visible(f"{setting:55}  # {sources[row['source']]} {name}".rstrip()))
    tell(settings.warnings)


@config.command()
@json_option
def schema(as_json: bool) -> None:
    """Print the file's JSON Schema, with the settings of every installed plugin."""
    from raven_config.known import Known

    print_json(Known().schema())


def tell(remarks: Iterable[str]) -> None:
    for remark in remarks:
        click.echo(visible(remark), err=True)
