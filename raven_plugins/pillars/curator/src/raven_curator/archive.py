"""Searches a session's earlier messages. The archive is its own log, which stays whole."""

import os
from collections.abc import Collection, Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from raven_curator.history import anchor, said
from raven_curator.plan import NAME
from raven_kernel import REHEARSAL, Message, Turn
from raven_search import EMBEDDER, Document, Index, terms

PIECE, OVERLAP = 1000, 100
SNIPPET, SNIPPET_STRIDE = 400, 100
CANDIDATES = 100
SOURCE = "history"
OWN_TOOLS = ("archive_search", "archive_fetch")


class Found(NamedTuple):
    id: int
    offset: int
    snippet: str


def index_folder(home: Path, session: str) -> Path:
    return home / "cache" / NAME / sha256(os.fsencode(session)).hexdigest()[:20]


class Archive:
    def __init__(self, messages: Sequence[Message], turn: Turn) -> None:
        self._messages, self._turn = messages, turn

    async def search(
        self, query: str, through: int, limit: int = 8, without: Collection[int] = ()
    ) -> list[Found]:
        """The best part of each of the best messages among the first `through`."""
        raven, request = self._turn.raven, self._turn.request
        lasting = not (request.ephemeral or raven.find(REHEARSAL))
        path = index_folder(raven.home, request.session) / "index.db" if lasting else None
        async with Index(path, raven.find(EMBEDDER) if lasting else None) as index:
            await self._catch_up(index, through)
            hits = await index.search(query, CANDIDATES)
        found: dict[int, Found] = {}
        wanted = set(terms(query))
        # Talk about a fact is short and ranks high, but the fact itself has all the words.
        for hit in sorted(hits, key=lambda hit: not wanted.issubset(terms(hit.text))):
            number, start = map(int, hit.key.split(":"))
            if number < through and number not in without and number not in found:
                offset = _best_part(hit.text, wanted)
                found[number] = Found(number, start + offset, hit.text[offset : offset + SNIPPET])
        return list(found.values())[:limit]

    async def _catch_up(self, index: Index, through: int) -> None:
        count, _, mark = (await index.stamps()).get(SOURCE, "0:").partition(":")
        stamp = f"{through}:{anchor(self._messages, through)}"
        if mark != anchor(self._messages, int(count)):
            await index.replace(SOURCE, list(self._pieces(0, through)), stamp)
        elif int(count) < through:
            await index.add(list(self._pieces(int(count), through)), stamp)

    def _pieces(self, first: int, through: int) -> Iterator[Document]:
        """Searches of the archive are left out, or they would be found in place of their finds."""
        echoes: set[str | None] = set()
        for number in range(first, through):
            message = self._messages[number]
            own = {c.id for c in message.calls if c.arguments.get("name", c.name) in OWN_TOOLS}
            echoes |= own
            if message.call_id in echoes or (own and len(own) == len(message.calls)):
                continue
            text = said(message)
            for start in range(0, max(len(text) - OVERLAP, bool(text)), PIECE - OVERLAP):
                yield Document(f"{number}:{start}", text[start : start + PIECE], SOURCE)


def _best_part(text: str, wanted: set[str]) -> int:
    """Of the parts with most of the query's words, the middle one, which has them in its midst."""
    starts = range(0, max(len(text) - SNIPPET, 0) + SNIPPET_STRIDE, SNIPPET_STRIDE)
    counts = {at: len(wanted.intersection(terms(text[at : at + SNIPPET]))) for at in starts}
    best = [at for at, count in counts.items() if count == max(counts.values())]
    return best[len(best) // 2]
