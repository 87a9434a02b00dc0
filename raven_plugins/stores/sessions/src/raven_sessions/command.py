"""`raven sessions`."""

import asyncio
import json
import sys
from contextlib import redirect_stdout

import click

from raven_kernel import SESSIONS, Raven, SessionInfo


@click.group()
def sessions() -> None:
    """See stored conversations."""


@sessions.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def list_sessions(as_json: bool) -> None:
    """List the sessions, newest first."""

    async def find() -> list[SessionInfo]:
        async with Raven(only=["sessions"]) as raven:
            return await raven.service(SESSIONS).list()

    with redirect_stdout(sys.stderr):
        found = asyncio.run(find())
    if as_json:
        rows = [
            {
                "name": each.name,
                "workspace": str(each.workspace),
                "updated": each.updated.isoformat(),
            }
            for each in found
        ]
        click.echo(json.dumps(rows, indent=2))
        return
    for each in found:
        click.echo(
            f"{each.updated:%Y-%m-%d %H:%M}  {each.name}  {click.format_filename(each.workspace)}"
        )
