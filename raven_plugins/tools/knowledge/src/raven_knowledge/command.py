"""`raven knowledge`. What a subcommand needs is imported when it runs, to keep `--help` quick."""

from typing import Any

import click

from raven_kernel import json_option, raven_options


@click.group()
def knowledge() -> None:
    """Index your documents, and search them."""


@knowledge.command()
@click.argument("names", nargs=-1, required=True, metavar="FOLDER|FILE|URL...")
@click.option(
    "--shared/--private", default=None, help="Whether guests and groups may search it. Default: no."
)
@raven_options
@json_option
def add(names: list[str], shared: bool | None, options: dict[str, Any], as_json: bool) -> None:
    """Add sources and index them, or change who may search them."""
    from raven_knowledge import actions

    actions.add(names, shared, options, as_json)


@knowledge.command()
@click.argument("names", nargs=-1, metavar="[SOURCE]...")
@click.option("--rebuild", is_flag=True, help="Also read what is unchanged or has failed.")
@raven_options
@json_option
def refresh(names: list[str], rebuild: bool, options: dict[str, Any], as_json: bool) -> None:
    """Follow the changes to these sources, or to all."""
    from raven_knowledge import actions

    actions.refresh(names, rebuild, options, as_json)


@knowledge.command("list")
@raven_options
@json_option
def list_sources(options: dict[str, Any], as_json: bool) -> None:
    """List the sources, and the files that could not be read."""
    from raven_knowledge import actions

    actions.list_sources(options, as_json)


@knowledge.command()
@click.argument("words", nargs=-1, required=True)
@click.option("-n", "--count", type=click.IntRange(1, 1000), default=5, help="How many passages.")
@raven_options
@json_option
def search(words: list[str], count: int, options: dict[str, Any], as_json: bool) -> None:
    """Show the best passages, each with its source."""
    from raven_knowledge import actions

    actions.search(" ".join(words), count, options, as_json)


@knowledge.command()
@click.argument("names", nargs=-1, required=True, metavar="SOURCE...")
@raven_options
def remove(names: list[str], options: dict[str, Any]) -> None:
    """Take sources out of the index. Your files stay."""
    from raven_knowledge import actions

    actions.remove(names, options)
