"""The `search` plugin: lends the kernel this search, to find tools that load on demand."""

from collections.abc import AsyncIterator, Mapping

from raven_kernel import MATCHER, Raven, hookimpl
from raven_search.documents import Document
from raven_search.embedder import EMBEDDER
from raven_search.index import Index

provides_default = [MATCHER]
uses = [EMBEDDER]


class Matcher:
    def __init__(self, index: Index) -> None:
        self._index = index

    async def best(self, query: str, texts: Mapping[str, str], limit: int) -> list[str]:
        """Turns with other rights bring other texts, so each set of them has a scope of its own."""
        scope = str(hash(tuple(texts)))
        known = (Document(f"{scope} {n}", text, scope, scope, n) for n, text in texts.items())
        await self._index.replace(scope, known)
        return [hit.title for hit in await self._index.search(query, limit, [scope])]


@hookimpl
async def register_services(raven: Raven) -> AsyncIterator[dict[object, object]]:
    async with Index(None, raven.find(EMBEDDER)) as index:
        yield {MATCHER: Matcher(index)}
