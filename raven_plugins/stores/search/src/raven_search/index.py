"""An index of documents, in a file or in memory."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from raven_kernel import in_thread, well_formed
from raven_search.documents import Document, Hit
from raven_search.embedder import Embedder
from raven_search.meanings import Meanings
from raven_search.words import abridged

if TYPE_CHECKING:
    from sqlite3 import Connection

    from raven_search.database import Database
    from raven_search.writing import Change

T = TypeVar("T")


class Index:
    """Opens at first use. It is a cache: after damage it is empty, and so are its stamps.

    With `neighbours`, a document gains from those next to it in its source.
    """

    def __init__(
        self, path: Path | None = None, embedder: Embedder | None = None, neighbours: bool = False
    ) -> None:
        self._path = path
        self._meanings = Meanings(embedder, self._run) if embedder else None
        self._neighbours = neighbours

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._meanings:
            await self._meanings.stop()
        if "_database" in vars(self):
            await in_thread(self._database.close)

    async def add(self, documents: Iterable[Document], stamp: str | None = None) -> None:
        """A new key goes to the end of its source; a known one keeps its place.

        `stamp` becomes the stamp of the documents' sources.
        """
        added, restarts = list(documents), self._database.restarts

        def edit(change: "Change") -> None:
            change.add(added)
            if stamp is not None:
                # An index that has just started afresh lacks the rest of the source.
                is_whole = restarts == self._database.restarts
                for source in {each.source for each in added}:
                    change.stamp(source, stamp if is_whole else None)

        await self._change(edit)

    async def replace(self, source: str, documents: Iterable[Document], stamp: str = "") -> None:
        """Makes the source hold exactly these, in this order."""
        await self.replace_sources({source: (documents, stamp)})

    async def replace_sources(self, sources: Mapping[str, tuple[Iterable[Document], str]]) -> None:
        """Each with its documents and its stamp, all in one transaction."""
        kept = [(source, list(documents), stamp) for source, (documents, stamp) in sources.items()]

        def edit(change: "Change") -> None:
            for source, documents, stamp in kept:
                change.replace(source, documents)
                change.stamp(source, stamp)

        await self._change(edit)

    async def remove(self, keys: Iterable[str]) -> None:
        gone = [keys] if isinstance(keys, str) else list(keys)
        await self._change(lambda change: change.remove(gone))

    async def remove_source(self, source: str) -> None:
        await self.remove_sources([source])

    async def remove_sources(self, sources: Iterable[str]) -> None:
        gone = [sources] if isinstance(sources, str) else list(sources)

        def edit(change: "Change") -> None:
            for source in gone:
                change.replace(source, [])
                change.stamp(source, None)

        await self._change(edit)

    async def stamps(self) -> dict[str, str]:
        return await self._run(lambda db: dict(db.execute("select source, stamp from stamps")))

    async def count(self) -> int:
        return await self._run(lambda db: int(db.execute("select count from state").fetchone()[0]))

    async def catch_up(self) -> bool:
        """Waits until every document has its vector. False if the embedder fails first."""
        return await self._meanings.catch_up() if self._meanings else True

    async def search(
        self,
        query: str,
        limit: int = 10,
        scopes: Iterable[str] | None = None,
        *,
        strict: bool = False,
    ) -> list[Hit]:
        """Best first, and none if nothing is relevant. `strict` suits a search nobody asked for."""
        from raven_search.ranking import Search

        query = well_formed(abridged(query))
        scopes = [scopes] if isinstance(scopes, str) else scopes
        within = None if scopes is None else [well_formed(scope) for scope in scopes]
        if limit <= 0 or within == [] or not any(map(str.isalnum, query)):
            return []
        meaning = await self._meanings.of(query) if self._meanings else None
        search = Search(query, meaning, limit, within, strict, self._neighbours)
        return await self._run(search.run)

    @cached_property
    def _database(self) -> "Database":
        from raven_search.database import Database

        return Database(self._path)

    async def _run(self, work: Callable[["Connection"], T], *, write: bool = False) -> T:
        return await in_thread(self._database.run, work, write=write)

    async def _change(self, edit: Callable[["Change"], None]) -> None:
        from raven_search.writing import Change

        def work(db: "Connection") -> bool:
            edit(change := Change(db))
            change.finish()
            return change.has_added

        if await self._run(work, write=True) and self._meanings:
            self._meanings.start()
