"""An index of documents, in a file or in memory."""

from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from raven_kernel import in_thread, well_formed
from raven_search.documents import Document, Hit
from raven_search.embedder import Embedder

if TYPE_CHECKING:
    from raven_search.database import Database
    from raven_search.writing import Change


class Index:
    """Opens at first use. It is a cache: after damage it is empty, and so are its stamps.

    With `neighbours`, a document gains from those next to it in its source.
    """

    def __init__(
        self, path: Path | None = None, embedder: Embedder | None = None, neighbours: bool = False
    ) -> None:
        self._path = path
        self._embedder = embedder
        self._neighbours = neighbours

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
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
        kept = list(documents)

        def edit(change: "Change") -> None:
            change.replace(source, kept)
            change.stamp(source, stamp)

        await self._change(edit)

    async def remove(self, keys: Iterable[str]) -> None:
        gone = [keys] if isinstance(keys, str) else list(keys)
        await self._change(lambda change: change.remove(gone))

    async def remove_source(self, source: str) -> None:
        def edit(change: "Change") -> None:
            change.replace(source, [])
            change.stamp(source, None)

        await self._change(edit)

    async def stamps(self) -> dict[str, str]:
        run = self._database.run
        return await in_thread(lambda: run(lambda db: dict(db.execute("select * from stamps"))))

    async def count(self) -> int:
        run, query = self._database.run, "select count from state"
        return int(await in_thread(lambda: run(lambda db: db.execute(query).fetchone()[0])))

    async def search(
        self,
        query: str,
        limit: int = 10,
        scopes: Iterable[str] | None = None,
        *,
        strict: bool = False,
    ) -> list[Hit]:
        """Best first, and none if nothing is relevant. `strict` is for searches nobody asked for."""
        from raven_search.ranking import search

        within = None if scopes is None else [well_formed(scope) for scope in scopes]
        run = self._database.run
        return await in_thread(lambda: run(lambda db: search(db, query, limit, within, strict)))

    @cached_property
    def _database(self) -> "Database":
        from raven_search.database import Database

        return Database(self._path)

    async def _change(self, edit: Callable[["Change"], None]) -> None:
        from sqlite3 import Connection

        from raven_search.writing import Change

        def work(db: Connection) -> None:
            edit(change := Change(db))
            change.finish()

        run = self._database.run
        await in_thread(lambda: run(work, write=True))
