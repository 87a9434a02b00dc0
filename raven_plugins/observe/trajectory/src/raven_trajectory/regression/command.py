"""`raven trajectory minimize` and `raven trajectory regression`."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

import click

from raven_kernel import ConfigError, json_option, print_json, tr, visible

CASES = "tests/trajectories"
dir_option = click.option(
    "--dir", "above", default=CASES, show_default=True, metavar="DIR", help="Where the cases are."
)


@click.command()
@click.argument("source")
@click.option("--out", required=True, metavar="DIR", help="A new folder for the cassette.")
def minimize(source: str, out: str) -> None:
    """Cut a recording down to what a replay reads, and redact it.

    SOURCE is a bundle, a report, or the id of a trace or an attempt.
    """
    from raven_trajectory.redacting import residuals
    from raven_trajectory.regression import cassette
    from raven_trajectory.sources import open_source

    made = cassette.minimize(open_source(source))
    made.write(folder := _path(out))
    _warn(
        tr("{file}: {preview} may be a secret.", file=each.file, preview=each.preview)
        for each in residuals(made)
    )
    click.echo(visible(str(folder)))


@click.group()
def regression() -> None:
    """Keep recordings as tests, which pytest collects."""


@regression.command()
@click.argument("source")
@click.option("--name", required=True, help="The name of the case's folder.")
@dir_option
@click.option(
    "-p", "--plugin", "plugins", multiple=True, metavar="NAME_OR_FILE.py", help="Add a plugin."
)
def init(source: str, name: str, above: str, plugins: tuple[str, ...]) -> None:
    """Start a case from a recording.

    SOURCE is a bundle, a report, a bug report, or the id of a trace or an attempt.
    """
    from raven_trajectory.regression.scaffolding import start_case
    from raven_trajectory.sources import open_source

    _warn(start_case(open_source(source), _path(above), name, plugins))
    text = tr(
        "Made {folder}. Say what must happen in its expect.yaml, and fill in its case.yaml.",
        folder=_path(above) / name,
    )
    click.echo(visible(text))


@regression.command()
@click.argument("folders", nargs=-1, metavar="[DIR]...")
@click.option("--all", "every", is_flag=True, help="Check every case under --dir.")
@dir_option
@json_option
def validate(folders: tuple[str, ...], every: bool, above: str, as_json: bool) -> None:
    """Check that cases are fit to be committed, without replaying them."""
    from raven_trajectory.regression.validating import cases_under, problems_of

    if bool(folders) == every:
        raise click.UsageError(tr("Name the folders of the cases, or give --all."))
    given = map(_path, folders)
    cases = [c for e in given for c in cases_under(e) or [e]] or cases_under(_path(above))
    if not cases:
        raise ConfigError(tr("There is no case under {folder}.", folder=above))
    found = {case: problems_of(case) for case in cases}
    if as_json:
        print_json([{"case": case, "problems": problems} for case, problems in found.items()])
    else:
        for case, problems in found.items():
            for line in problems or [tr("valid")]:
                click.echo(visible(f"{case}: {line}"))
    sys.exit(int(any(found.values())))


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def _warn(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(visible(note), err=True)
