"""`raven plugins`."""

from typing import Any

import click

from raven_kernel import (
    Plugin,
    Raven,
    json_option,
    print_json,
    print_table,
    raven_options,
    with_raven,
)


@click.group()
def plugins() -> None:
    """Find, install and write plugins."""


@plugins.command("list")
@raven_options
@json_option
def list_plugins(options: dict[str, Any], as_json: bool) -> None:
    """Start the configured plugins, and say how each one fared."""

    async def find(raven: Raven) -> list[Plugin]:
        return sorted(raven.plugins.values(), key=lambda plugin: plugin.name)

    found = with_raven(find, listener=None, **options)
    if as_json:
        print_json(
            [
                {"name": e.name, "state": e.state, **({"error": e.error} if e.error else {})}
                for e in found
            ]
        )
    else:
        print_table((each.name, each.state, each.error or "") for each in found)
