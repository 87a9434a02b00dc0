"""The `knowledge` plugin: searches the user's documents, and cites them."""

from typing import Annotated

from pydantic import Field

from raven_kernel import Turn, hookimpl, tool
from raven_knowledge.settings import Settings
from raven_search import EMBEDDER

__all__ = ["Settings"]

uses = [EMBEDDER]


@tool(read_only=True, load="always")
async def knowledge_search(
    settings: Settings, turn: Turn, query: str, count: Annotated[int, Field(ge=1, le=20)] = 5
) -> str:
    """Search the user's documents. Cite the passages that you use."""
    from raven_knowledge.answering import answer

    return await answer(query, count, settings, turn)


@hookimpl
async def register_tools() -> list[object]:
    return [knowledge_search]
