"""What the subcommands of `raven` share: their options, a started Raven, and their output."""

import asyncio
import json
import re
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import redirect_stdout
from functools import wraps
from typing import Any, TypeVar
from unicodedata import east_asian_width

import click
from pydantic_core import to_jsonable_python

from raven_kernel.app import Raven
from raven_kernel.events import Event, Notice
from raven_kernel.language import tr
from raven_kernel.text import UNSAFE, visible
from raven_kernel.turns import Turn

T = TypeVar("T")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
config_option = click.option("--config", metavar="FILE", help="Use another settings file.")
_OPTIONS = (
    click.option("-m", "--model", metavar="PROVIDER/MODEL", help="The model."),
    click.option(
        "-p", "--plugin", "plugins", multiple=True, metavar="NAME_OR_FILE.py", help="Add a plugin."
    ),
    click.option("--without", multiple=True, metavar="NAME", help="Drop a plugin."),
    click.option(
        "--only", multiple=True, metavar="A,B", help="Run with just these, and what a turn needs."
    ),
    click.option("--profile", metavar="NAME", help="Use a named set of plugins and settings."),
    click.option("--safe-mode", is_flag=True, help="Load only what ships with Raven."),
    click.option(
        "--set", "settings", multiple=True, metavar="KEY=VALUE", help="Override a setting."
    ),
    config_option,
    click.option(
        "-w", "--workspace", metavar="DIR", help="The folder to work in; default: this one."
    ),
)


def raven_options(command: Callable[..., T]) -> Callable[..., T]:
    """Gives a command the options that shape a Raven, as `options`: the keywords of `Raven()`."""

    @wraps(command)
    def gather(*args: Any, **given: Any) -> T:
        plain = ("model", "plugins", "profile", "safe_mode", "config", "workspace")
        options = {name: given.pop(name) for name in plain}
        options["without"] = _names(given.pop("without"))
        options["only"] = _names(only) if (only := given.pop("only")) else None
        options["settings"] = _assignments(given.pop("settings"))
        return command(*args, options=options, **given)

    decorated: Callable[..., T] = gather
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def with_raven(work: Callable[[Raven], Awaitable[T]], **options: Any) -> T:
    """Start a Raven for one job. Its notices, and whatever its plugins print, go to stderr."""

    async def main() -> T:
        async with raven:
            return await work(raven)

    with redirect_stdout(sys.stderr):
        raven = Raven(**{"listener": _show_notice, **options})
        return asyncio.run(main())


def print_json(value: object) -> None:
    plain = to_jsonable_python(value, fallback=str)
    text = json.dumps(plain, indent=2, ensure_ascii=False)
    click.echo(re.sub(UNSAFE, lambda found: f"\\u{ord(found[0]):04x}", text).encode())


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """One line a row, in columns, with no control code left in any cell."""
    cells = [[visible(" ".join(str(cell).split())) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell + " " * (widths[n] - _width(cell)) for n, cell in enumerate(row))
        click.echo("  ".join(padded).rstrip())


def _width(text: str) -> int:
    return len(text) + (0 if text.isascii() else sum(east_asian_width(c) in "WF" for c in text))


def _show_notice(event: Event, turn: Turn | None) -> None:
    if isinstance(event, Notice):
        click.echo(visible(event.text), err=True)


def _assignments(assignments: Iterable[str]) -> dict[str, str]:
    pairs = [each.partition("=") for each in assignments]
    if not all(sign for _, sign, _ in pairs):
        raise click.UsageError(tr("--set takes KEY=VALUE, as in --set limits.iterations=20."))
    return {key.strip(): value for key, _, value in pairs}


def _names(lists: Iterable[str]) -> list[str]:
    return [name.strip() for each in lists for name in each.split(",") if name.strip()]
