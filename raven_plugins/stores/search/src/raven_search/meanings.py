"""Keeps the vectors of an index up to date, beside whatever else is going on."""

import asyncio
import importlib
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Protocol, TypeVar

from raven_kernel import in_thread
from raven_search.embedder import Embedder
from raven_search.words import spaced_words

if TYPE_CHECKING:
    from sqlite3 import Connection

    from raven_search.vectors import Meaning, Sketches

T = TypeVar("T")

BATCH = 32
MAX_CHARACTERS = 2000
MAX_TITLE = 200
# How long a search waits for the query's vector, and once for each backlog of documents.
QUERY_SECONDS = 15
BACKLOG_SECONDS = 3
REST_SECONDS = 60

_log = logging.getLogger(__name__)


class Run(Protocol):
    async def __call__(self, work: Callable[["Connection"], T], *, write: bool = False) -> T: ...


class Meanings:
    """A failure here costs a search only its vectors. The embedder is the one to tell people."""

    def __init__(self, embedder: Embedder, run: Run) -> None:
        self._embedder = embedder
        self._run = run
        self._sketches: Sketches | None = None
        self._worker: asyncio.Task[bool] | None = None
        self._has_news = self._has_waited = False
        self._resting_until = 0.0

    async def of(self, query: str) -> "Meaning | None":
        from raven_search.matching import focus

        if time.monotonic() < self._resting_until:
            return None
        if (rare_words := await self._run(partial(focus, query=query))) is None:
            return None
        # A model does not know that a name in every other note tells this index nothing.
        texts = [query, rare_words] if rare_words not in ("", query) else [query]
        try:
            async with asyncio.timeout(QUERY_SECONDS):
                whole, *focused = await self._embedder.embed(texts, query=True)
        except Exception as error:
            _log.info("searching by keywords alone: %r", error)
            if isinstance(error, TimeoutError):
                self._resting_until = time.monotonic() + REST_SECONDS
            return None
        if not whole.any():
            return None
        from raven_search import vectors

        vector = vectors.blend(whole, *focused)
        space = vectors.space_of(self._embedder.name, vector)
        if not await self._run(partial(vectors.is_ready, space=space)):
            await self._run(partial(vectors.prepare, space=space), write=True)
            worker = self.start()
            if not self._has_waited:
                self._has_waited = True
                await asyncio.wait([worker], timeout=BACKLOG_SECONDS)
        self._sketches = self._sketches or vectors.Sketches()
        baseline = getattr(self._embedder, "baseline", 0.0)
        return vectors.Meaning(vector, space, baseline, self._sketches)

    def start(self) -> asyncio.Task[bool]:
        self._has_news = True
        if self._worker is None or self._worker.done():
            self._has_waited = False
            self._worker = asyncio.create_task(self._work())
        return self._worker

    async def catch_up(self) -> bool:
        await asyncio.wait([worker := self.start()])
        return not worker.cancelled() and worker.result()

    async def stop(self) -> None:
        if self._worker:
            self._worker.cancel()
            await asyncio.wait([self._worker])

    async def _work(self) -> bool:
        try:
            # Loading numpy would stall the event loop.
            await in_thread(importlib.import_module, "raven_search.vectors")
            return await self._embed_backlog()
        except Exception as error:
            _log.info("documents are left without vectors: %r", error)
            return False

    async def _embed_backlog(self) -> bool:
        from raven_search import vectors

        is_first = True
        while self._has_news:
            self._has_news = False
            while rows := await self._run(partial(vectors.backlog, limit=BATCH)):
                pairs = {number: _to_embed(text, title) for number, text, title in rows}
                texts = list(
                    dict.fromkeys(text for pair in pairs.values() for text in pair if text)
                )
                made = await self._embedder.embed(texts) if texts else ()
                store = partial(
                    vectors.store,
                    pairs=pairs,
                    made=dict(zip(texts, made, strict=True)),
                    name=self._embedder.name,
                    may_take_over=is_first,
                )
                # Two processes with different embedders must not undo each other for ever.
                if not await self._run(store, write=True):
                    return False
                is_first = False
        return True


def _to_embed(text: str, title: str) -> tuple[str, str]:
    """The text under its title, and the title alone. A name such as `get_weather` becomes words."""
    title = title[:MAX_TITLE]
    title = " ".join(spaced_words(title)) if title.isascii() else title.strip()
    return ": ".join(filter(None, [title, text.strip()]))[:MAX_CHARACTERS], title
