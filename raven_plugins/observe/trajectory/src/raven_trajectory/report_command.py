"""`raven trajectory report` and `report-bug`. They write a file, and send nothing."""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from raven_kernel import (
    ConfigError,
    Json,
    config_option,
    installed,
    json_option,
    print_json,
    print_table,
    tr,
    visible,
)

SHOWN_SUSPECTS = 20


def report_options(command: Callable[..., None]) -> Callable[..., None]:
    out = click.option("--out", required=True, metavar="FILE.tar.gz", help="The file to write.")
    force = click.option("--force", is_flag=True, help="Replace the file if it exists.")
    return click.argument("source")(out(force(config_option(json_option(command)))))


@click.command()
@report_options
def report(**options: Any) -> None:
    """Pack a run without its secrets, for someone else to replay.

    SOURCE is a bundle, or the id of a trace, an attempt or a session.
    """
    _report({}, **options)


@click.command("report-bug")
@click.option("-d", "--description", required=True, metavar="TEXT", help="What went wrong.")
@click.option("-e", "--expected", default="", metavar="TEXT", help="What should have happened.")
@report_options
def report_bug(description: str, expected: str, **options: Any) -> None:
    """Make a report that also has your description, the versions and the platform."""
    import platform

    if not description.strip():
        raise ConfigError(tr("The description is empty. Say what went wrong."))
    versions = {each.dist.name: each.dist.version for each in installed() if each.dist}
    bug = {
        "format_version": 1,
        "description": description,
        "expected": expected,
        "python": platform.python_version(),
        "platform": f"{sys.platform} {platform.release()} {platform.machine()}",
        "versions": dict(sorted(versions.items())),
    }
    _report({"bug.json": bug}, **options)


def _report(
    others: Json, source: str, out: str, force: bool, config: str | None, as_json: bool
) -> None:
    from raven_trajectory.archives import write_archive
    from raven_trajectory.redacting import SUMMARY, redact, residuals
    from raven_trajectory.sources import open_source

    path = Path(os.path.expanduser(out))
    if path.is_dir():
        raise ConfigError(tr("{file} is a folder. Give --out a file's name.", file=path))
    if os.path.lexists(path) and not force:
        raise ConfigError(tr("{file} exists. Choose another name, or add --force.", file=path))
    original = open_source(source)
    settings = Path(os.path.expanduser(config)) if config else None
    bundle = redact(replace(original, others=original.others | others), settings)
    write_archive(bundle, path, force)
    summary, suspects = bundle.others[SUMMARY], residuals(bundle)
    if as_json:
        print_json({"file": path, "redaction": summary, "residuals": suspects})
        return
    counts = {name: sum(summary[name].values()) for name in ("known_secrets", "shapes", "left_out")}
    click.echo(visible(tr("Wrote {file}. Nothing was sent.", file=path)))
    click.echo(
        tr(
            "Replaced: {known_secrets} known secret(s), {shapes} by shape, {left_out} binary.",
            **counts,
        )
    )
    if suspects:
        click.echo(tr("{count} text(s) in it may still be secrets:", count=len(suspects)))
        print_table((f"  {each.file}", each.preview) for each in suspects[:SHOWN_SUSPECTS])
    if len(suspects) > SHOWN_SUSPECTS:
        click.echo(tr("With --json, all of them are listed."))
    click.echo(
        tr("It holds the conversation and what the tools read. Read it before you share it.")
    )
