"""The `mcp` plugin: the tools, resources and prompts of MCP servers."""

from collections.abc import AsyncIterator
from typing import Any

from pydantic import BaseModel

from raven_kernel import REHEARSAL, Finding, Raven, hookimpl

off_in_safe_mode = True
uses = ["secrets"]


class Settings(BaseModel):
    """The outline. `raven_mcp.settings` checks the rest, and is loaded only if there is any."""

    servers: dict[str, Any] = {}


def full_settings() -> type[BaseModel]:
    """What `raven config` and `raven doctor` go by."""
    from raven_mcp.settings import Servers

    return Servers


@hookimpl
async def register_tools(raven: Raven, settings: Settings) -> AsyncIterator[None]:
    """Lists change, so each server adds and removes its own tools."""
    if not settings.servers or raven.find(REHEARSAL):
        yield
        return
    from raven_mcp.server import running

    async with running(raven):
        yield


@hookimpl
async def diagnose(raven: Raven, probe: bool) -> list[Finding]:
    from raven_mcp.diagnosis import findings

    return await findings(raven, probe)
