"""Brings the index up to date with one source."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from hashlib import sha256

from raven_kernel import RavenError, Turn, in_thread, tr
from raven_knowledge import reading
from raven_knowledge.chunking import Part, passages
from raven_knowledge.formats import CONVERTED
from raven_knowledge.ledger import Entry, Ledger, key_of, name_of
from raven_knowledge.settings import Settings
from raven_knowledge.walking import Listing
from raven_knowledge.worker import Worker
from raven_search import Document

MAX_WORKERS = 4

Watcher = Callable[[int, int, str], None]
"""Is told how many files are done, of how many, and the last one's path."""


@dataclass
class Report:
    source: str
    indexed: int = 0
    unchanged: int = 0
    removed: int = 0
    problems: dict[str, str] = field(default_factory=dict)
    withheld: list[str] = field(default_factory=list)


class Indexing:
    def __init__(self, source: str, ledger: Ledger, turn: Turn, settings: Settings) -> None:
        self._source = source
        self._ledger = ledger
        self._turn = turn
        self._raven = turn.raven
        self._settings = settings
        self._known = {p: e for p, e in ledger.entries.items() if e.source == source}
        self._report = Report(source)

    async def of_url(self) -> Report:
        """A page that cannot be fetched keeps the passages that it had."""
        url = self._source
        try:
            async with aclosing(Worker(self._settings.convert_seconds)) as worker:
                parts = await reading.fetched(url, self._turn, worker)
            digest = sha256(ascii(parts).encode()).hexdigest()
            if not any(part.text.strip() for part in parts):
                raise RavenError(tr("it holds no text"))
            if self._known.get(url, Entry()).digest == digest:
                self._report.unchanged = 1
            else:
                documents = await in_thread(self._documents, url, parts, False)
                await self._ledger.put(url, Entry(url, "", digest), documents)
                await self._ledger.flush()
                self._report.indexed = 1
        except RavenError as error:
            self._report.problems[url] = reading.masked(str(error), self._raven)
        return self._report

    async def of_files(self, listing: Listing, watcher: Watcher | None) -> Report:
        gone = self._known.keys() - listing.files.keys()
        await self._ledger.drop(gone)
        due = await in_thread(self._due, listing)
        await self._ledger.make_way_for(due)
        # Text is quick, and should not wait behind a slow conversion.
        due.sort(key=lambda path: reading.suffix_of(path) in CONVERTED)
        waiting, done = iter(due), iter(range(1, len(due) + 1))

        async def work() -> None:
            async with aclosing(Worker(self._settings.convert_seconds)) as worker:
                for path in waiting:
                    await self._index(path, Entry(self._source, listing.files[path]), worker)
                    if watcher:
                        watcher(next(done), len(due), path)
                await self._ledger.flush()

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(len(due), os.cpu_count() or 1, MAX_WORKERS)):
                    group.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        entries = {path: self._ledger.entries[path] for path in listing.files}
        indexed = sum(entries[path].passages > 0 for path in due)
        return Report(
            self._source,
            indexed,
            sum(each.passages > 0 for each in entries.values()) - indexed,
            sum(self._known[path].passages > 0 for path in gone),
            listing.problems | {path: e.problem for path, e in entries.items() if e.problem},
            sorted(listing.withheld),
        )

    def _due(self, listing: Listing) -> list[str]:
        return [path for path, now in listing.files.items() if not self._is_same(path, now)]

    def _is_same(self, path: str, signature: str) -> bool:
        if (entry := self._known.get(path)) is None:
            return False
        if entry.digest and entry.signature != signature:  # it may only have been touched
            with suppress(OSError, RavenError):
                return sha256(reading.read_file(path)).hexdigest() == entry.digest
        return entry.signature == signature

    async def _index(self, path: str, entry: Entry, worker: Worker) -> None:
        suffix, documents = reading.suffix_of(path), []
        try:
            content = await in_thread(reading.read_file, path)
            if is_text := suffix not in CONVERTED:
                parts = reading.decoded(content, suffix)
            else:
                await self._ledger.flush()  # what is done should not wait on a slow file
                parts = await worker.convert(content, suffix)
            documents = await in_thread(self._documents, path, parts, is_text)
            if not documents and (path == self._source or not is_text):
                raise RavenError(tr("it holds no text"))
            entry = entry._replace(digest=sha256(content).hexdigest())
        except reading.NoDocument as error:
            entry = entry._replace(problem=str(error) if path == self._source else "")
        except RavenError as error:
            entry = entry._replace(problem=reading.masked(str(error), self._raven))
        except OSError as error:  # it may pass, so it is tried again
            entry = Entry(self._source, problem=error.strerror or str(error))
        await self._ledger.put(path, entry, documents)

    def _documents(self, path: str, parts: list[Part], has_lines: bool) -> list[Document]:
        if sum(len(part.text) for part in parts) > reading.MAX_CHARACTERS:
            most = reading.MAX_CHARACTERS
            raise RavenError(tr("it has over {most:,} characters; split it", most=most))
        stem = os.path.splitext(os.path.basename(path))[0]
        file, scope = name_of(path), name_of(self._source)
        stem = reading.masked(stem, self._raven)
        return [
            Document(key_of(path, n), text, file, scope, f"{stem} {heading}", {"place": place})
            for n, (text, heading, place) in enumerate(self._placed(parts, has_lines))
        ]

    def _placed(self, parts: list[Part], has_lines: bool) -> Iterator[tuple[str, str, str]]:
        for part in parts:
            clean = part._replace(text=reading.masked(part.text, self._raven))
            sheet = part.label.removeprefix("sheet ") if part.label.startswith("sheet ") else ""
            for text, heading, first, last in passages(clean):
                lines = f"line {first}" if first == last else f"lines {first}-{last}"
                place = filter(None, (part.label, heading, lines * has_lines))
                yield text, heading or sheet, ", ".join(place)
