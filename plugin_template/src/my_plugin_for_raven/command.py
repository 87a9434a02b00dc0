"""`raven my-plugin`. `raven --help` imports this too."""

from typing import TextIO

import click

from . import count_words


@click.command()
@click.argument("file", type=click.File(encoding="utf-8", errors="replace"))
def command(file: TextIO) -> None:
    """Count the words in a file."""
    click.echo(count_words(file.read()))
