"""`raven undo`."""

import json
from dataclasses import asdict
from pathlib import Path

import click

from raven_kernel import default_home, tr


@click.command()
@click.option(
    "-w",
    "--workspace",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default=".",
    help="The folder that the turn ran in.",
)
@click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def undo(workspace: Path, dry_run: bool, as_json: bool) -> None:
    """Put back the files that the last turn changed."""
    from raven_undo.journal import Journal
    from raven_undo.restore import undo_last_turn

    home = default_home()
    report = undo_last_turn(home, workspace, dry_run=dry_run)
    click.echo(json.dumps(asdict(report), indent=2) if as_json else report.text())
    recorded = (each for each in workspace.parents if Journal(home, each).file.exists())
    if not report.turn and (outer := next(recorded, None)):
        click.echo(
            tr("For turns that ran in {folder}, name that folder with -w.", folder=outer), err=True
        )
    raise SystemExit(0 if report.succeeded else 1)
