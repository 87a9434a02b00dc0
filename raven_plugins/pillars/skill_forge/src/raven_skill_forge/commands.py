"""The forge's subcommands of `raven skills`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from raven_kernel import (
    Clock,
    ConfigError,
    Json,
    default_home,
    json_option,
    print_json,
    print_table,
    tr,
    visible,
)
from raven_skill_forge.record import Moment, Record
from raven_skill_forge.shelf import Shelf
from raven_skill_forge.store import Store
from raven_skill_forge.wording import reason, sentence


@click.command()
@click.argument("name", required=False)
@click.option("--revision", type=int, metavar="N", help="Print the text of that revision.")
@json_option
def history(name: str | None, revision: int | None, as_json: bool) -> None:
    """Show the skills that Raven has learned, or the life of one."""
    if name is None:
        if revision is not None:
            raise ConfigError(tr("--revision needs the name of a skill."))
        records = _records()
        if as_json:
            print_json([_described(each) for each in records])
        elif not records:
            click.echo(tr("Raven has learned no skill yet."))
        else:
            print_table(
                (e.name, e.state, _score(e, e.current or len(e.revisions))) for e in records
            )
        return
    with _shelf() as shelf, shelf.open(name) as record:
        described = _described(record)
    if revision is not None:
        text = record.revision(revision).text
        if as_json:
            print_json(described["revisions"][revision - 1])
        else:
            click.echo(visible(text))
    elif as_json:
        print_json(described)
    else:
        print_table((f"{e.at:%Y-%m-%d %H:%M}", sentence(name, e)) for e in record.changes)
        click.echo()
        print_table(
            (
                "*" if each.number == record.current else "",
                _score(record, each.number),
                tr("from the turns {ids}", ids=", ".join(each.cases)) if each.cases else "",
            )
            for each in record.revisions
        )


@click.command()
@json_option
def waiting(as_json: bool) -> None:
    """List the drafts, revisions and retirements that wait for you."""
    rows: list[Json] = []
    for each in _records():
        if held := each.waiting:
            rows.append({"name": each.name, "command": "approve", "why": held.held or ""})
        if each.due:
            rows.append({"name": each.name, "command": "retire", "why": each.due})
    if as_json:
        print_json(rows)
    elif rows:
        print_table((f"raven skills {e['command']} {e['name']}", reason(e["why"])) for e in rows)
    else:
        click.echo(tr("Nothing waits for you."))


@click.command()
@click.argument("name")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@json_option
def approve(name: str, yes: bool, as_json: bool) -> None:
    """Show a waiting or retired skill, and activate it."""
    with _shelf() as shelf, shelf.open(name) as record:
        shown = record.approvable()
    click.echo(visible(f"{shown.text}\n{reason(shown.held or '')}").rstrip(), err=as_json)
    if not yes:
        if not sys.stdin.isatty():
            raise ConfigError(tr("Nothing was activated. Pass --yes to activate this."))
        click.confirm(tr("Activate this?"), abort=True, err=True)

    def activate(record: Record, now: Moment) -> None:
        if record.approvable() != shown:
            raise ConfigError(tr("{name} has changed meanwhile. Look at it again.", name=name))
        record.approve(now)

    _change(name, activate, as_json)


@click.command()
@click.argument("name")
@json_option
def reject(name: str, as_json: bool) -> None:
    """Turn down what waits for a skill."""
    _change(name, Record.reject, as_json)


@click.command()
@click.argument("name")
@json_option
def retire(name: str, as_json: bool) -> None:
    """Take a learned skill out of use. Its revisions are kept."""
    _change(name, Record.retire, as_json)


@click.command()
@click.argument("name")
@click.argument("revision", type=int, required=False)
@json_option
def rollback(name: str, revision: int | None, as_json: bool) -> None:
    """Go back to a revision of a learned skill; by default, to the one before."""
    _change(name, lambda record, now: record.roll_back(revision, now), as_json)


@contextmanager
def _shelf() -> Iterator[Shelf]:
    store = Store(default_home())
    with store.locked():
        yield Shelf(store, Moment(Clock().now(), store.state().days_in_use))


def _records() -> list[Record]:
    with _shelf() as shelf:
        records = shelf.records()
        for name in sorted({*shelf.names()} - {each.name for each in records}):
            click.echo(visible(tr("The record of {name} is damaged.", name=name)), err=True)
        return records


def _change(name: str, edit: Callable[[Record, Moment], None], as_json: bool) -> None:
    with _shelf() as shelf, shelf.open(name) as record:
        edit(record, shelf.now)
    if as_json:
        print_json(_described(record))
    else:
        click.echo(sentence(name, record.changes[-1]))


def _score(record: Record, number: int) -> str:
    passed, failed = record.score(number)
    return tr(
        "revision {number}: {passed} passed, {failed} failed",
        number=number,
        passed=passed,
        failed=failed,
    )


def _described(record: Record) -> Json:
    revisions = []
    for each in record.revisions:
        passed, failed = record.score(each.number)
        revisions.append(
            {**each.model_dump(), "passed": passed, "failed": failed, "text": each.text}
        )
    facts = record.model_dump(include={"name", "current", "changes"})
    return {**facts, "state": record.state, "revisions": revisions}
