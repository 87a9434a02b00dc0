"""`raven trajectory list`, `save`, `verdict`, `pin`, `unpin`, `merge` and `split`."""

import os
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from raven_kernel import (
    ConfigError,
    default_home,
    json_option,
    print_json,
    print_table,
    raven_options,
    tr,
    visible,
)

if TYPE_CHECKING:
    from raven_trajectory.attempts import Attempt, Attempts

SHOWN_CHARACTERS = 40


@click.command("list")
@click.argument("words", nargs=-1)
@click.option("--session", metavar="NAME", help="Only those of this session.")
@click.option(
    "--verdict",
    type=click.Choice(["pass", "fail", "infra", "none"]),
    help="Only those with this verdict.",
)
@click.option("--pinned", is_flag=True, help="Only the pinned ones.")
@click.option("--saved", is_flag=True, help="Only the saved ones.")
@click.option(
    "-n", "--limit", type=click.IntRange(min=0), default=20, help="How many; 0 is all. Default: 20."
)
@json_option
def list_attempts(
    words: tuple[str, ...],
    session: str | None,
    verdict: str | None,
    pinned: bool,
    saved: bool,
    limit: int,
    as_json: bool,
) -> None:
    """List attempts, newest first.

    With WORDS, only those whose row has all of them.
    """
    from raven_trajectory.attempts import Attempts
    from raven_trajectory.listing import rows

    attempts = Attempts(default_home())
    wanted = (
        row
        for row in rows(attempts)
        if session in (None, row.session)
        and verdict in (None, row.verdict.verdict if row.verdict else "none")
        and (row.pinned or not pinned)
        and (row.saved or not saved)
        and row.mentions(" ".join(words))
    )
    found = list(islice(wanted, limit + 1 if limit else None))
    shown = found[: limit or None]
    if as_json:
        print_json(shown)
    elif shown:
        head = tr("ID"), tr("STARTED"), tr("ENDING"), tr("STEPS"), tr("VERDICT"), tr("KEPT")
        cells = (
            (
                *(row.id, row.when, row.status, row.steps),
                *(row.verdict.label if row.verdict else "-", row.kept or "-"),
                row.request[:SHOWN_CHARACTERS] + "…" * (len(row.request) > SHOWN_CHARACTERS),
            )
            for row in shown
        )
        print_table([(*head, tr("REQUEST")), *cells])
    else:
        _say(tr("No attempts."))
    if len(found) > len(shown):
        _say(tr("There are older ones. -n 0 lists all."), err=True)
    for why in attempts.skipped.values():
        _say(why, err=True)
    for file, count in attempts.damaged().items():
        _say(tr("Skipped {count} damaged line(s) in {file}.", count=count, file=file), err=True)


@click.command()
@click.argument("source")
@click.option("--out", metavar="DIR", help="Make this folder the bundle.")
@raven_options
@json_option
def save(source: str, out: str | None, options: dict[str, Any], as_json: bool) -> None:
    """Save an attempt as a bundle that stands alone, and pin it."""
    from raven_trajectory import keeping
    from raven_trajectory.attempts import Attempts
    from raven_trajectory.sources import locate

    attempts = Attempts(default_home())
    folder = Path(os.path.realpath(os.path.expanduser(out))) if out else None
    bundle, place = keeping.save(attempts, locate(attempts, source), folder, options)
    if missing := bundle.manifest.missing_artifacts:
        names = ", ".join(missing[:5])
        text = tr(
            "{count} artifact(s) are missing, such as {names}.", count=len(missing), names=names
        )
        _say(text, err=True)
    if count := bundle.manifest.counts.get("missing_turns"):
        _say(tr("{count} of its turns have been reclaimed or deleted.", count=count), err=True)
    if as_json:
        print_json({"path": place, **bundle.manifest.model_dump()})
    else:
        _say(tr("Saved {id} in {path}", id=bundle.manifest.attempt_id, path=place))


@click.command("verdict")
@click.argument("name", metavar="ID")
@click.argument("verdict", type=click.Choice(["pass", "fail", "infra"], case_sensitive=False))
@click.option("--why", default="", help="The reason, in a line.")
@click.option("--notes", default="", help="Anything else to keep with it.")
@click.option("--by-model", metavar="MODEL", help="This model judged, and not a person.")
def give_verdict(name: str, verdict: str, why: str, notes: str, by_model: str | None) -> None:
    """Say how an attempt went; infra means that its surroundings failed."""
    from raven_trajectory.ledger import add_verdict

    attempts, attempt = _find(name)
    if attempt.session and attempt.id != attempt.traces[0].id:
        raise ConfigError(tr("{name} is a session. Name one turn, or merge them first.", name=name))
    by_a_model = by_model is not None
    add_verdict(attempts.home, attempt.id, verdict, by_model or "user", why, by_a_model, notes)
    _tell_verdict(attempt)


@click.command()
@click.argument("name", metavar="ID")
def pin(name: str) -> None:
    """Keep an attempt's traces from being reclaimed."""
    from raven_trajectory import keeping

    if keeping.pin(*_find(name)):
        _say(tr("Pinned {id}.", id=name))
    else:
        _say(tr("{id} is only a saved bundle, and those are never reclaimed.", id=name))


@click.command()
@click.argument("name", metavar="ID")
def unpin(name: str) -> None:
    """Let an attempt's traces be reclaimed. A saved bundle stays."""
    from raven_trajectory import keeping

    keeping.unpin(*_find(name))
    _say(tr("Unpinned {id}.", id=name))


@click.command()
@click.argument("names", metavar="ID...", nargs=-1, required=True)
@json_option
def merge(names: tuple[str, ...], as_json: bool) -> None:
    """Make one attempt of several, or of a session's turns."""
    from raven_trajectory import keeping

    whole = keeping.merge(default_home(), [_find(name)[1] for name in names])
    if as_json:
        print_json({"id": whole})
    else:
        _say(tr("Merged as {id}.", id=whole))
        _tell_verdict(_find(whole)[1])


@click.command()
@click.argument("name", metavar="ID")
@json_option
def split(name: str, as_json: bool) -> None:
    """Undo a merge. Each part keeps its own verdicts and its pin."""
    from raven_trajectory import keeping

    attempts, attempt = _find(name)
    parts = keeping.split(attempts.home, attempt.id)
    if as_json:
        print_json({"parts": parts})
        return
    _say(tr("Split into {ids}.", ids=", ".join(parts)))
    if any(each.attempt_id == attempt.id for each in attempts.verdicts(attempt)):
        _say(tr("The verdict on the whole comes back if you merge them again."))


def _find(name: str) -> tuple["Attempts", "Attempt"]:
    from raven_trajectory.attempts import Attempts
    from raven_trajectory.sources import find

    attempts = Attempts(default_home())
    return attempts, find(attempts, name)


def _tell_verdict(attempt: "Attempt") -> None:
    from raven_trajectory.attempts import Attempts
    from raven_trajectory.ledger import standing

    if verdict := standing(Attempts(default_home()).verdicts(attempt), attempt.id):
        _say(tr("The verdict on {id} is {verdict}.", id=attempt.id, verdict=verdict.label))


def _say(text: str, err: bool = False) -> None:
    click.echo(visible(text), err=err)
