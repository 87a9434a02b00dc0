"""The embedder that other plugins get: it measures its model, and says once when it fails."""

import asyncio
from collections.abc import Sequence
from datetime import datetime, timedelta

from raven_embeddings.local import Local
from raven_embeddings.remote import Remote
from raven_embeddings.settings import Settings
from raven_kernel import REHEARSAL, Finding, Notice, Raven, RavenError, explain, tr, well_formed
from raven_search import Vectors

REST = timedelta(minutes=1)
QUERY_SECONDS = 5
# Models differ widely in how alike they find texts that have nothing in common.
UNRELATED = (
    "How long should lentils simmer?",
    "The invoice for March is still unpaid.",
    "My sister plays the cello on Sundays.",
    "Restart the router if the light blinks.",
    "Glaciers carved this valley.",
    "Who won the cup final?",
)


class Embeddings:
    def __init__(self, raven: Raven, settings: Settings) -> None:
        self._raven, self._settings = raven, settings
        self._source = Remote(settings) if settings.is_remote else Local(raven, settings)
        self._baseline: float | None = None
        self._failed_at: datetime | None = None
        # Queries may work while documents fail, and that is still one outage.
        self._failing: set[bool] = set()

    @property
    def name(self) -> str:
        return f"{self._source.name} {self._settings.text_prefix!r}"

    @property
    def baseline(self) -> float:
        """The usual cosine of unrelated texts. It is known after the first query."""
        return self._baseline or 0.0

    async def embed(self, texts: Sequence[str], *, query: bool = False) -> Vectors:
        if self._raven.find(REHEARSAL) and not self._source.is_at_hand():
            raise RavenError(tr("A rehearsal does not reach for the embedding model."))
        if self._failed_at and self._raven.clock.now() < self._failed_at + REST:
            raise RavenError(tr("The embedding model failed a moment ago."))
        try:
            vectors = await self._embed(texts, query)
        except Exception as error:
            text = tr(
                "Search goes by keywords alone until {model} works: {why}",
                model=self._settings.model,
                why=explain(error),
            )
            is_news = not self._failing
            self._failing.add(query)
            self._failed_at = self._raven.clock.now()
            if is_news:
                await self._raven.emit(Notice(text, plugin="embeddings"))
            raise RavenError(text) from error
        self._failing -= {query, True}
        return vectors

    async def diagnose(self, probe: bool) -> Finding:
        model = self._settings.model
        try:
            state = self._source.check()
            if probe and (self._settings.is_remote or self._source.is_at_hand()):
                size = (await self._embed(UNRELATED[:1], query=True)).shape[1]
                state = tr("{model} gives vectors of {size} numbers.", model=model, size=size)
        except Exception as error:
            mend = tr("Check [plugins.embeddings]. Until then, search goes by keywords alone.")
            return Finding("embeddings", "problem", f"{model}: {explain(error)}", mend)
        return Finding("embeddings", "ok", state)

    async def close(self) -> None:
        await self._source.close()

    async def _embed(self, texts: Sequence[str], query: bool) -> Vectors:
        settings = self._settings
        prefix = settings.query_prefix if query else settings.text_prefix
        # Endpoints refuse an empty text.
        inputs = [prefix + (well_formed(text).strip() or ".") for text in texts]
        if query and self._baseline is None:
            inputs += [settings.text_prefix + text for text in UNRELATED]
        seconds = settings.timeout_seconds
        rows = await self._source.embed(inputs, min(seconds, QUERY_SECONDS) if query else seconds)
        vectors = await asyncio.to_thread(_unit_rows, rows)
        if len(unrelated := vectors[len(texts) :]):
            cosines, count = unrelated @ unrelated.T, len(unrelated)
            mean = float(cosines.sum() - cosines.trace()) / (count * (count - 1))
            self._baseline = min(max(mean, 0.0), 0.99)
        return vectors[: len(texts)]


def _unit_rows(rows: Sequence[object]) -> Vectors:
    import numpy as np

    if not rows:
        return np.empty((0, 0), np.float32)
    try:
        vectors = np.array(rows, np.float32)
    except (ValueError, TypeError):
        vectors = np.empty(0, np.float32)
    if vectors.ndim != 2 or not vectors.size or not np.isfinite(vectors).all():
        raise RavenError(tr("it did not give one vector of numbers for each text"))
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors /= np.where(lengths > 0, lengths, 1)
    return vectors
