"""`raven sessions`. It knows only the SESSIONS service, so it works on anybody's store."""

import os
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from raven_kernel import (
    SESSIONS,
    ConfigError,
    Raven,
    RavenError,
    SessionInfo,
    SessionStore,
    check_session_name,
    json_option,
    open_private,
    print_json,
    print_table,
    raven_options,
    tr,
    visible,
    with_raven,
    write_private,
)
from raven_sessions import exporting, lookup
from raven_sessions.file_session import cannot_write
from raven_sessions.steps import Step, finished_history, steps_of
from raven_sessions.transcript import one_line, transcript, when

T = TypeVar("T")
Options = dict[str, Any]

FIRST_WORDS = 60
COUNT = click.IntRange(min=1)
here_option = click.option("--here", is_flag=True, help="Only the sessions of this workspace.")


@click.group()
def sessions() -> None:
    """Find, read, fork, export and delete conversations."""


@sessions.command("list")
@here_option
@click.option("-n", "--limit", type=COUNT, metavar="N", help="Only the newest N.")
@json_option
@raven_options
def list_sessions(here: bool, limit: int | None, as_json: bool, options: Options) -> None:
    """List the sessions, newest first."""

    async def describe(store: SessionStore) -> list[tuple[SessionInfo, str]]:
        return [
            (each, one_line(await lookup.first_words(store, each.name), FIRST_WORDS))
            for each in _within(await store.list(), here, options)[:limit]
        ]

    found = _with_store(describe, options)
    if as_json:
        print_json([{**exporting.summary(info), "first_words": words} for info, words in found])
    elif found:
        print_table((when(info), info.name, info.workspace, words) for info, words in found)
    else:
        click.echo(tr("There are no sessions."), err=True)


@sessions.command()
@click.argument("name")
@click.option("--full", is_flag=True, help="Show tool calls whole, with context and reasoning.")
@click.option("--last", type=COUNT, metavar="N", help="Only the last N messages.")
@json_option
@raven_options
def show(name: str, full: bool, last: int | None, as_json: bool, options: Options) -> None:
    """Print a session, with its messages numbered."""
    info, steps = _with_store(lambda store: _read(store, name), options)
    steps = steps[-last:] if last else steps
    _print(exporting.as_json(info, steps) if as_json else transcript(info, steps, full))


@sessions.command()
@click.argument("words", nargs=-1, required=True)
@here_option
@click.option("-n", "--limit", type=COUNT, default=20, metavar="N", help="Only the best N.")
@json_option
@raven_options
def search(words: tuple[str, ...], here: bool, limit: int, as_json: bool, options: Options) -> None:
    """Find the sessions that best match the words."""
    from raven_sessions import searching

    if not (query := " ".join(words).strip()):
        raise ConfigError(tr("Give a word to look for."))
    found = with_raven(
        lambda raven: searching.search(raven, query, raven.workspace if here else None, limit),
        **options,
    )
    if as_json:
        print_json([{**exporting.summary(info), **vars(hit)} for info, hit in found])
    elif found:
        print_table((when(info), info.name, f"#{hit.message}", hit.snippet) for info, hit in found)
    else:
        click.echo(tr("No session holds these words."), err=True)


@sessions.command()
@click.argument("name")
@click.argument("new", required=False)
@click.option("--at", type=COUNT, metavar="N", help="End with message N, as `show` numbers them.")
@raven_options
def fork(name: str, new: str | None, at: int | None, options: Options) -> None:
    """Copy a session, and print the copy's name. Go on with: raven run -s NEW"""

    async def copy(store: SessionStore) -> str:
        info, steps = await _read(store, name)
        if at and at > len(steps):
            text = tr("{name!r} has only {count} message(s).", name=info.name, count=len(steps))
            raise ConfigError(text)
        chosen = lookup.free_name(info.name, await store.list()) if new is None else new
        check_session_name(chosen)
        await store.create(chosen, info.workspace, finished_history(steps[:at]))
        return chosen

    _print(_with_store(copy, options))


@sessions.command()
@click.argument("name")
@click.argument("file", required=False, default="-")
@click.option(
    "--format",
    "kind",
    type=click.Choice(["markdown", "json"]),
    help="Default: json for a FILE that ends in .json, or else markdown.",
)
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@raven_options
def export(name: str, file: str, kind: str | None, force: bool, options: Options) -> None:
    """Write a session as Markdown or JSON, to FILE or to stdout."""
    info, steps = _with_store(lambda store: _read(store, name), options)
    wants_json = kind == "json" if kind else file.lower().endswith(".json")
    text = (exporting.as_json if wants_json else exporting.as_markdown)(info, steps)
    if file == "-":
        _print(visible(text) if sys.stdout.isatty() else text)
    else:
        _save(Path(os.path.expanduser(file)), _encoded(f"{text}\n"), force)


@sessions.command()
@click.argument("names", nargs=-1, required=True)
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@raven_options
def delete(names: tuple[str, ...], yes: bool, options: Options) -> None:
    """Delete sessions for good, with what plugins keep about them. Takes full names."""
    names = tuple(dict.fromkeys(names))
    known = {each.name for each in _with_store(lambda store: store.list(), options)}
    for name in names:
        if name not in known:
            raise lookup.unknown(name, known)
    if not (yes or sys.stdin.isatty()):
        raise ConfigError(tr("Nobody is there to confirm. To delete without asking, add --yes."))
    if not yes:
        question = tr("Delete {names} for good?", names=", ".join(map(repr, names)))
        click.confirm(question, abort=True, err=True)

    async def delete_each(raven: Raven) -> list[str]:
        failures = []
        for name in names:
            try:
                if await raven.delete_session(name):
                    click.echo(tr("Deleted {name!r}.", name=name), err=True)
            except RavenError as error:
                failures.append(str(error))
        return failures

    # With every plugin, since each may keep something about a session.
    if failures := with_raven(delete_each, **options):
        raise RavenError("\n".join(failures))


def _with_store(work: Callable[[SessionStore], Awaitable[T]], options: Options) -> T:
    """Starts no more plugins than the store and the settings need."""
    only = options["only"] or Raven(**options).config.profile.only or ()
    return with_raven(lambda raven: work(raven.service(SESSIONS)), **{**options, "only": only})


async def _read(store: SessionStore, name: str) -> tuple[SessionInfo, list[Step]]:
    info = lookup.find(name, await store.list())
    return info, steps_of((await store.read(info.name)).messages)


def _within(known: list[SessionInfo], here: bool, options: Options) -> list[SessionInfo]:
    if not here:
        return known
    workspace = Path(os.path.expanduser(options["workspace"] or ".")).resolve()
    return [each for each in known if each.workspace == workspace]


def _save(path: Path, content: bytes, force: bool) -> None:
    if not os.path.isdir(path.parent):
        raise ConfigError(tr("There is no folder {folder}.", folder=path.parent))
    if os.path.exists(path) and not path.is_file():
        raise ConfigError(tr("{file} is not a plain file. Give another name.", file=path))
    try:
        if not force:
            open_private(path, "xb").close()
        write_private(path, content)
    except FileExistsError:
        raise ConfigError(tr("{file} exists. To replace it, add --force.", file=path)) from None
    except OSError as error:
        raise cannot_write(path, error) from None


def _print(text: str) -> None:
    click.echo(_encoded(text))


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
