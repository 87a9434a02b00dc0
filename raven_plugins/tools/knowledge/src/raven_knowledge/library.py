"""The sources with their index: refreshing and searching."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Self

import portalocker

from raven_files import Job
from raven_kernel import Turn, in_thread, open_private
from raven_knowledge.indexing import Indexing, Report, Watcher
from raven_knowledge.ledger import Ledger, name_of, path_of
from raven_knowledge.reading import masked
from raven_knowledge.settings import Settings
from raven_knowledge.sources import is_url, owner_of, read_sources
from raven_knowledge.walking import list_files
from raven_places import Places
from raven_search import EMBEDDER, Index

CATCH_UP_SECONDS = 5


@dataclass(frozen=True)
class Found:
    source: str
    """The file's path, or the URL."""
    place: str
    text: str

    @property
    def citation(self) -> str:
        return " ".join(", ".join(filter(None, (self.source, self.place))).splitlines())


class Library:
    def __init__(self, turn: Turn, settings: Settings) -> None:
        self._turn = turn
        self._raven = turn.raven
        self._settings = settings
        self._folder = turn.raven.home / "cache/knowledge"
        self.index = Index(self._folder / "index.sqlite", turn.raven.find(EMBEDDER))
        self.ledger = Ledger(self.index)
        self.sources = read_sources(turn.raven.home)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.index.close()

    async def refresh(
        self, wanted: Collection[str], watcher: Watcher | None = None, rebuild: bool = False
    ) -> list[Report]:
        """It also drops the passages of whatever is no longer a source."""
        async with self._alone():
            self.sources = read_sources(self._raven.home)
            await self.ledger.load()
            kept = self.sources.keys() - (wanted if rebuild else ())
            entries = self.ledger.entries
            await self.ledger.drop([path for path in entries if entries[path].source not in kept])
            return [await self._refresh(each, watcher) for each in wanted if each in self.sources]

    async def catch_up(self, wanted: Collection[str]) -> bool:
        """Follows edits for a moment, and fetches nothing. Whether all is now indexed."""
        with suppress(TimeoutError):
            async with asyncio.timeout(CATCH_UP_SECONDS):
                await self.refresh([each for each in wanted if not is_url(each)])
            return all(each in self.ledger.entries for each in wanted if is_url(each))
        return False

    async def search(self, query: str, count: int, within: Collection[str]) -> list[Found]:
        hits = await self.index.search(query, count, map(name_of, within))
        rows = ((path_of(hit.source), hit.data["place"], hit.text) for hit in hits)
        # The list may have changed since the file was indexed, and so may the secrets.
        return [
            Found(*(masked(each, self._raven) for each in row))
            for row in rows
            if owner_of(row[0], self.sources) in within
        ]

    async def _refresh(self, source: str, watcher: Watcher | None) -> Report:
        indexing = Indexing(source, self.ledger, self._turn, self._settings)
        if is_url(source):
            if watcher:
                watcher(1, 1, source)
            return await indexing.of_url()
        guarded = Places.of(self._turn).unsearched
        with Job() as job:
            listing = await in_thread(list_files, source, guarded, self.sources, job)
        return await indexing.of_files(listing, watcher)

    @asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        with open_private(self._folder / "index.lock", "ab") as lock:
            while True:
                with suppress(portalocker.AlreadyLocked):
                    portalocker.lock(lock, portalocker.LOCK_EX | portalocker.LOCK_NB)
                    break
                await asyncio.sleep(0.05)
            yield
