"""What the subcommands of `raven knowledge` do and say."""

import os
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import click

from raven_kernel import (
    ConfigError,
    Origin,
    Raven,
    Turn,
    print_json,
    print_table,
    shorten,
    tr,
    visible,
    well_formed,
    with_raven,
)
from raven_knowledge.indexing import Report
from raven_knowledge.library import Found, Library
from raven_knowledge.settings import Settings
from raven_knowledge.sources import Sources, editing_sources, is_url, owner_of, source_named
from raven_knowledge.walking import CREDENTIAL
from raven_places import Places
from raven_search import EMBEDDER

T = TypeVar("T")
Options = dict[str, Any]


def add(names: Sequence[str], shared: bool | None, options: Options, as_json: bool) -> None:
    wanted = list(dict.fromkeys(map(source_named, names)))

    async def work(library: Library, raven: Raven) -> tuple[list[Report], bool]:
        for source in wanted:
            _check(source, raven)
        with editing_sources(raven.home) as sources:
            new = set(wanted) - sources.keys()
            sources |= {s: sources.get(s, False) if shared is None else shared for s in wanted}
        reports = await _index(library, raven, wanted)
        if useless := new & {each.source for each in reports if _has_failed(each)}:
            await _forget(library, raven, list(useless))
        return reports, raven.plugins["knowledge"].state == "on"

    reports, is_on = _run(work, options)
    _show(reports, as_json)
    if not (is_on or all(map(_has_failed, reports))):
        _remark(tr("The agent cannot search these yet. Run: raven plugins enable knowledge"))
    sys.exit(any(map(_has_failed, reports)))


def refresh(names: Sequence[str], rebuild: bool, options: Options, as_json: bool) -> None:
    async def work(library: Library, raven: Raven) -> list[Report]:
        wanted = _listed(names, library.sources) or list(library.sources)
        return await _index(library, raven, wanted, rebuild)

    _show(reports := _run(work, options), as_json)
    sys.exit(any(map(_has_failed, reports)))


def remove(names: Sequence[str], options: Options) -> None:
    async def work(library: Library, raven: Raven) -> list[str]:
        await _forget(library, raven, wanted := _listed(names, library.sources))
        for source in wanted:
            if not is_url(source) and (outer := owner_of(source, library.sources)):
                text = tr(
                    "{source} is still searched as part of {outer}.", source=source, outer=outer
                )
                _remark(text)
        return wanted

    for source in _run(work, options):
        click.echo(_plain(tr("Removed {source}.", source=source)))


def list_sources(options: Options, as_json: bool) -> None:
    async def work(library: Library, raven: Raven) -> list[dict[str, Any]]:
        await library.ledger.load()
        rows: dict[str, dict[str, Any]] = {
            source: {"source": source, "shared": shared, "files": 0, "passages": 0, "problems": {}}
            for source, shared in library.sources.items()
        }
        for path, entry in library.ledger.entries.items():
            if row := rows.get(entry.source):
                row["files"] += entry.passages > 0
                row["passages"] += entry.passages
                row["problems"] |= {well_formed(path): entry.problem} if entry.problem else {}
        return [row | {"source": well_formed(source)} for source, row in rows.items()]

    rows = _run(work, options)
    if as_json:
        print_json(rows)
        return
    print_table(
        (
            row["source"],
            tr("shared") if row["shared"] else tr("private"),
            tr("files: {count:,}", count=row["files"]),
            tr("passages: {count:,}", count=row["passages"]),
        )
        for row in rows
    )
    for row in rows:
        _name_problems(row["problems"])
    if not rows:
        _say_that_there_are_none()


def search(query: str, count: int, options: Options, as_json: bool) -> None:
    async def work(library: Library, raven: Raven) -> list[Found]:
        if not (sources := list(library.sources)):
            _say_that_there_are_none()
            return []
        if not await library.catch_up(sources):
            _remark(tr("The index is not up to date. Run: raven knowledge refresh"))
        if not (hits := await library.search(query, count, sources)):
            _remark(tr("No passage matches."))
        return hits

    hits = _run(work, options)
    if as_json:
        print_json(hits)
    elif hits:
        click.echo(
            _plain("\n\n".join(f"[{n}] {h.citation}\n{h.text}" for n, h in enumerate(hits, 1)))
        )


class _Progress:
    """One line that is rewritten on a terminal, and otherwise a line every few seconds."""

    def __init__(self) -> None:
        self._is_live = sys.stderr.isatty()
        self._next = 0.0

    def __call__(self, done: int, total: int, path: str) -> None:
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + (0.1 if self._is_live else 5)
            name = " ".join(_plain(path).split())[-28:]
            line = tr("Indexing {done:,} of {total:,}: {name}", done=done, total=total, name=name)
            click.echo(f"\r\x1b[K{line}" if self._is_live else line, err=True, nl=not self._is_live)

    def end(self) -> None:
        if self._is_live:
            click.echo("\r\x1b[K", err=True, nl=False)


def _run(work: Callable[[Library, Raven], Awaitable[T]], options: Options) -> T:
    async def opened(raven: Raven) -> T:
        settings = raven.config.plugin_settings("knowledge", Settings)
        async with Library(_turn(raven, str(raven.workspace)), settings) as library:
            return await work(library, raven)

    return with_raven(opened, **options)


def _turn(raven: Raven, workspace: str) -> Turn:
    request = raven.request("", session="knowledge", origin=Origin.UPKEEP, workspace=workspace)
    return Turn(raven, request)


async def _index(
    library: Library, raven: Raven, wanted: list[str], rebuild: bool = False
) -> list[Report]:
    progress = _Progress()
    try:
        reports = await library.refresh(wanted, progress, rebuild)
    finally:
        progress.end()
    if raven.find(EMBEDDER) and any(each.indexed for each in reports):
        _remark(tr("Embedding the new passages. If you stop it, a later search goes on."))
    await library.index.catch_up()
    return reports


async def _forget(library: Library, raven: Raven, gone: list[str]) -> None:
    with editing_sources(raven.home) as sources:
        for source in gone:
            sources.pop(source, None)
    await library.refresh([])


def _check(source: str, raven: Raven) -> None:
    if is_url(source):
        return
    if not (os.path.isdir(source) or os.path.isfile(source)):
        text = tr("There is no folder or file {path}. A URL begins with https://.", path=source)
        raise ConfigError(text)
    # Seen from its own folder, a place is closed only if it is guarded.
    places = Places(_turn(raven, source if os.path.isdir(source) else os.path.dirname(source)))
    if places.judge(source, writes=False) or CREDENTIAL.fullmatch(os.path.basename(source)):
        text = tr(
            "{path} may hold credentials, or the settings hide it. Copy out what you need.",
            path=source,
        )
        raise ConfigError(text)


def _listed(names: Sequence[str], sources: Sources) -> list[str]:
    found = [name if name in sources else source_named(name) for name in names]
    for source in found:
        if source not in sources:
            text = tr("{name} is not a source. `raven knowledge list` shows them.", name=source)
            raise ConfigError(text)
    return list(dict.fromkeys(found))


def _has_failed(report: Report) -> bool:
    return report.source in report.problems


def _show(reports: list[Report], as_json: bool) -> None:
    for each in reports:
        each.source = well_formed(each.source)
        each.problems = {well_formed(path): why for path, why in each.problems.items()}
        each.withheld = list(map(well_formed, each.withheld))
        _name_problems(each.problems)
        for path in each.withheld:
            _remark(tr("Left out, since by its name it may hold credentials: {path}", path=path))
        if not (as_json or _has_failed(each)):
            text = tr(
                "{source}: {indexed:,} indexed, {unchanged:,} unchanged, {removed:,} removed, "
                "{failed:,} failed",
                source=each.source,
                indexed=each.indexed,
                unchanged=each.unchanged,
                removed=each.removed,
                failed=len(each.problems),
            )
            click.echo(_plain(text))
    if as_json:
        print_json(reports)
    elif not reports:
        _say_that_there_are_none()


def _name_problems(problems: dict[str, str]) -> None:
    for path, why in problems.items():
        _remark(tr("Not read: {path}: {why}", path=path, why=shorten(why, 400)))


def _say_that_there_are_none() -> None:
    _remark(tr("There are no sources. Add one with: raven knowledge add FOLDER"))


def _remark(text: str) -> None:
    click.echo(_plain(text), err=True)


def _plain(text: str) -> str:
    return visible(well_formed(text))
