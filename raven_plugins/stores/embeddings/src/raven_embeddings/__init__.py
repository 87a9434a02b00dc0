"""Turns text into vectors, with a small local model or an endpoint."""

from collections.abc import AsyncIterator

from raven_embeddings.embedder import Embeddings
from raven_embeddings.settings import Settings
from raven_kernel import Finding, Raven, hookimpl
from raven_search import EMBEDDER

__all__ = ["Settings"]

provides = [EMBEDDER]


@hookimpl
async def register_services(
    raven: Raven, settings: Settings
) -> AsyncIterator[dict[object, object]]:
    embeddings = Embeddings(raven, settings)
    try:
        yield {EMBEDDER: embeddings}
    finally:
        await embeddings.close()


@hookimpl
async def diagnose(raven: Raven, probe: bool, settings: Settings) -> list[Finding]:
    embeddings = Embeddings(raven, settings)
    try:
        return [await embeddings.diagnose(probe)]
    finally:
        await embeddings.close()
