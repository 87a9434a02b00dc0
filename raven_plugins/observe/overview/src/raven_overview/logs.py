"""`raven logs`."""

import json
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import click

from raven_kernel import (
    ConfigError,
    Json,
    RavenError,
    default_home,
    json_option,
    log_file,
    print_json,
    print_table,
    suggest,
    tr,
    visible,
)
from raven_overview.tail import Tail


@click.command()
@click.argument("name", required=False)
@click.option("-f", "--follow", is_flag=True, help="Go on printing what is added.")
@click.option(
    "-n",
    "--lines",
    type=click.IntRange(min=0),
    default=20,
    metavar="N",
    help="How many entries; default: 20.",
)
@click.option("-t", "--tracebacks", is_flag=True, help="Show tracebacks too.")
@click.option("--list", "listing", is_flag=True, help="List the logs that there are.")
@json_option
def logs(
    name: str | None, follow: bool, lines: int, tracebacks: bool, listing: bool, as_json: bool
) -> None:
    """Show the end of Raven's log, or of another, such as an MCP server's."""
    own = log_file(default_home())
    files = (*own.parent.glob("*.log"), *own.parent.glob("*.log.1"))
    names = sorted({file.name.rpartition(".log")[0] for file in files})
    if listing:
        print_json(names) if as_json else print_table([each] for each in names)
        return
    path = own if name is None else _named(name, names, own)
    with Tail(path) as tail:
        try:
            last = list(map(_entry, tail.last(lines, whole_only=follow)))
            if as_json and not follow:
                click.echo(json.dumps(last, indent=2))
                return
            if not (follow or path.stem in names):
                click.echo(tr("Nothing has been logged."), err=True)
            _show(last, tracebacks, as_json)
            for added in tail.follow() if follow else ():
                _show(map(_entry, added), tracebacks, as_json)
        except BrokenPipeError:
            raise
        except OSError as error:
            text = tr("{file}: cannot read it: {why}.", file=path, why=error.strerror)
            raise RavenError(text) from None


def _named(name: str, names: list[str], own: Path) -> Path:
    known = {own.stem, *names}
    for each in (name, name.removesuffix(".log"), f"mcp-{name}"):
        if each in known:
            return own.with_name(f"{each}.log")
    raise ConfigError(f"{tr('There is no log {name!r}.', name=name)} {suggest(name, known)}")


def _entry(line: bytes) -> Json:
    """A line that is not one of Raven's records, or is damaged, is an entry with only its text."""
    text = line.decode(errors="replace").rstrip("\r")
    with suppress(ValueError, RecursionError):
        if text.startswith("{") and "event" in (record := json.loads(text, parse_constant=str)):
            return dict(record)
    return {"event": text}


def _show(entries: Iterable[Json], tracebacks: bool, as_json: bool) -> None:
    # As ASCII, JSON holds no control code either.
    if lines := [json.dumps(e) if as_json else _readable(e, tracebacks) for e in entries]:
        click.echo("\n".join(lines))


def _readable(entry: Json, tracebacks: bool) -> str:
    event, time, trace = (str(entry.pop(key, "")) for key in ("event", "timestamp", "exception"))
    with suppress(ValueError, OverflowError):
        time = f"{datetime.fromisoformat(time).astimezone():%Y-%m-%d %H:%M:%S}"
    cause = trace.strip().rpartition("\n")[2]
    fields = " ".join(f"{key}={value}" for key, value in entry.items())
    text = "  ".join(filter(None, [time, event, fields]))
    if trace and (tracebacks or cause.partition(": ")[2] not in event):
        text += f"\n{trace.strip() if tracebacks else cause}"
    # Indented, so that no text can pass for an entry of its own.
    return visible(text).replace("\n", "\n    ")
