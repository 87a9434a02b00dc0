"""The `mcp` plugin: the tools, resources and prompts of MCP servers."""

from collections.abc import AsyncIterator
from typing import Any

from pydantic import BaseModel

from raven_kernel import Decision, Raven, Turn, hookimpl


class Settings(BaseModel):
    """The outline. `raven_mcp.settings` checks the rest, and is loaded only if there is any."""

    servers: dict[str, Any] = {}


@hookimpl
async def register_tools(raven: Raven, settings: Settings) -> AsyncIterator[None]:
    """Lists change, so each server adds and removes its own tools."""
    if not settings.servers:
        yield
        return
    from raven_mcp.server import running

    async with running(raven):
        yield


@hookimpl(tryfirst=True)
async def before_iteration(turn: Turn) -> Decision | None:
    """A turn keeps the tools that it began with, unless its own call has changed them."""
    if turn.state.get("mcp"):
        return Decision(tools=turn.raven.tools.toolset(turn.request.rights).tools)
    return None
