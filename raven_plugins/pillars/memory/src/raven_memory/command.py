"""`raven memory`."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, TypeVar

import click

from raven_kernel import (
    Actor,
    ConfigError,
    Raven,
    RavenError,
    json_option,
    print_json,
    raven_options,
    tr,
    visible,
    with_raven,
)
from raven_memory import markdown
from raven_memory.backend import Entry
from raven_memory.memory import MEMORY, Memory
from raven_memory.scopes import Layout, scope_of

T = TypeVar("T")
Options = dict[str, Any]

words_argument = click.argument("words", nargs=-1, required=True, metavar="TEXT")


def whose(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the `actor` whose memory is meant, and Raven's `options`."""

    @click.option("--person", metavar="NAME", help="Use this person's memory, not your own.")
    @click.option("--chat", metavar="CHANNEL:CHAT", help="Use this group's memory.")
    @raven_options
    @wraps(command)
    def with_actor(person: str | None, chat: str | None, **given: Any) -> None:
        channel, colon, name = (chat or "").partition(":")
        # An unset variable in a script must not stand for the owner.
        if person == "" or (chat is not None and (person or not colon)):
            raise ConfigError(tr("Give either --person NAME or --chat CHANNEL:CHAT."))
        actor = Actor(person or "owner", channel=channel, chat=name, private=chat is None)
        command(actor=actor, **given)

    return with_actor


def _with_memory(work: Callable[[Memory], Awaitable[T]], options: Options) -> T:
    async def run(raven: Raven) -> T:
        return await work(raven.service(MEMORY))

    return with_raven(run, **{**options, "plugins": [*options["plugins"], "memory"]})


def _as_json(entries: list[Entry]) -> list[dict[str, object]]:
    fields = ("text", "when", "source", "untrusted")
    return [{name: getattr(each, name) for name in fields} for each in entries]


def _print(entries: list[Entry]) -> None:
    for each in entries:
        marks = [each.when and str(each.when.date()), each.untrusted and tr("untrusted")]
        label = ", ".join(mark for mark in marks if mark)
        text = f"[{label}] {each.text}" if label else each.text
        click.echo(visible(markdown.item(text)), nl=False)


@click.group()
def memory() -> None:
    """Read and change what Raven remembers."""


@memory.command()
@click.option("-n", "--limit", type=click.IntRange(1), default=20, help="How many notes.")
@json_option
@whose
def show(limit: int, as_json: bool, actor: Actor, options: Options) -> None:
    """Show the profile and the newest notes."""
    scope = scope_of(actor)

    async def read(memory: Memory) -> tuple[str, list[Entry], int]:
        waiting = sum(each.scope == scope for each in memory.backlog.tickets())
        return await memory.profile(actor), memory.episodes.all(scope), waiting

    profile, notes, waiting = _with_memory(read, options)
    if as_json:
        newest = _as_json(notes[-limit:])
        print_json({"profile": profile, "notes": newest, "count": len(notes), "waiting": waiting})
        return
    click.echo(visible(profile) or tr("The profile is empty."))
    counts = tr(
        "Notes: {count}. Messages waiting for annotation: {waiting}.",
        count=len(notes),
        waiting=waiting,
    )
    click.echo(f"\n{counts}")
    _print(notes[-limit:])


@memory.command()
@words_argument
@click.option("-n", "--limit", type=click.IntRange(1), default=10, help="How many notes.")
@json_option
@whose
def search(
    words: tuple[str, ...], limit: int, as_json: bool, actor: Actor, options: Options
) -> None:
    """Search the notes and the profile."""
    found = _with_memory(lambda memory: memory.search(" ".join(words), actor, limit), options)
    if as_json:
        print_json(_as_json(found))
    elif found:
        _print(found)
    else:
        click.echo(tr("Nothing was found."), err=True)


@memory.command()
@words_argument
@json_option
@whose
def add(words: tuple[str, ...], as_json: bool, actor: Actor, options: Options) -> None:
    """Add a note."""
    if not (text := " ".join(words)).strip():
        raise ConfigError(tr("The note is empty."))
    is_new = _with_memory(lambda memory: memory.remember(text, actor), options)
    if as_json:
        print_json({"added": is_new})
    else:
        click.echo(tr("Remembered.") if is_new else tr("Already remembered."))
    switches = Raven(**options).config.switches("memory")
    if not ((switches and switches.enabled) or "memory" in options["plugins"]):
        click.echo(tr("The agent cannot recall it yet. Run: raven plugins enable memory"), err=True)


@memory.command()
@words_argument
@json_option
@whose
def forget(words: tuple[str, ...], as_json: bool, actor: Actor, options: Options) -> None:
    """Erase the one note that has these words."""
    done = _with_memory(lambda memory: memory.forget(" ".join(words), actor), options)
    if as_json:
        notes = {"removed": _as_json(done.removed), "similar": _as_json(done.similar)}
        print_json({**notes, "messages": done.messages})
    else:
        if done.removed or done.messages:
            click.echo(tr("Forgotten."))
            _print(done.removed)
        if done.similar:
            click.echo(tr("These are still there. To forget one, give its exact words:"))
            _print(done.similar)
    if not (done.removed or done.messages):
        raise RavenError(tr("Nothing was forgotten: no single note matches."))


@memory.command()
@click.option("--notes", is_flag=True, help="Edit the notes, not the profile.")
@whose
def edit(notes: bool, actor: Actor, options: Options) -> None:
    """Open the profile in your editor."""
    scope, layout = scope_of(actor), Layout(Raven(**options).home)
    path = layout.episodes(scope) if notes else layout.profile(scope)
    if not path.exists():
        markdown.append(path, "")
    click.edit(filename=str(path))
    # The index must not keep what was deleted.
    _with_memory(lambda memory: memory.episodes.recall("", [scope], 1, True), options)
