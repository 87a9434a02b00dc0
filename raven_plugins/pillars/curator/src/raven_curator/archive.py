"""Searches a session's earlier messages. The archive is its own log, which stays whole."""

import os
from collections.abc import Collection, Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from raven_curator.history import anchor, said
from raven_curator.plan import NAME
from raven_kernel import REHEARSAL, Message, Turn, in_thread
from raven_search import EMBEDDER, Document, Hit, Index, best_part, pieces, terms

SNIPPET = 400
# The pieces of one long message can fill a list of hits, and then a longer list is asked for.
CANDIDATES = (100, 2000)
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
        wanted = set(terms(query))
        lasting = not (request.ephemeral or raven.find(REHEARSAL))
        path = index_folder(raven.home, request.session) / "index.db" if lasting else None
        async with Index(path, raven.find(EMBEDDER) if lasting else None) as index:
            await self._catch_up(index, through)
            for count in CANDIDATES:
                hits = await index.search(query, count)
                best = [
                    (number, start)
                    for number, start in (await in_thread(_best_pieces, hits, wanted)).items()
                    if number < through and number not in without
                ]
                if len(best) >= limit or len(hits) < count:
                    break
        return [self._found(number, start, query) for number, start in best[:limit]]

    def _found(self, number: int, start: int, query: str) -> Found:
        """From the message and not from the index, which may be older than a hook that masks."""
        _, piece = next(pieces(said(self._messages[number])[start:]), (0, ""))
        offset = best_part(piece, query, SNIPPET)
        return Found(number, start + offset, piece[offset : offset + SNIPPET])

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
            for start, piece in pieces(said(message)):
                yield Document(f"{number}:{start}", piece, SOURCE)


def _best_pieces(hits: Sequence[Hit], wanted: set[str]) -> dict[int, int]:
    """Where each message's best piece starts, with the best message first."""
    starts: dict[int, int] = {}
    # Talk about a fact is short and ranks high, but the fact itself has all the words.
    for hit in sorted(hits, key=lambda hit: not wanted.issubset(terms(hit.text))):
        number, start = map(int, hit.key.split(":"))
        starts.setdefault(number, start)
    return starts
