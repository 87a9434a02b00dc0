"""How the commands speak to the person."""

import sys

import click

from raven_kernel import ConfigError, tr, visible


def say(text: str) -> None:
    click.echo(visible(text))


def remark(text: str) -> None:
    click.echo(visible(text), err=True)


def confirm(warning: str, yes: bool) -> None:
    if not (yes or sys.stdin.isatty()):
        raise ConfigError(f"{warning} " + tr("To go on all the same, add --yes."))
    remark(warning)
    if not yes:
        click.confirm(tr("Go on?"), abort=True, err=True)
