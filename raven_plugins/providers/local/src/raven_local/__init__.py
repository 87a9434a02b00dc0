"""The `local` provider: a model that runs on this computer, with no key and no server to set up."""

import os
from collections.abc import AsyncIterator
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from raven_kernel import Ask, Finding, Provider, Raven, ToolCall, Turn, hookimpl, tr
from raven_local.provider import Local
from raven_wire import models_of


class Settings(BaseModel):
    model_config = ConfigDict(defer_build=True)

    folder: Path = Path("cache/models")
    threads: int | None = Field(None, ge=1, le=512)


@hookimpl
async def register_providers(raven: Raven, settings: Settings) -> AsyncIterator[list[Provider]]:
    provider = Local(raven.home / settings.folder.expanduser(), settings.threads)
    try:
        yield [provider]
    finally:
        await provider.close()


@hookimpl
async def check_tool_call(call: ToolCall, turn: Turn) -> Ask | None:
    """A small model sometimes edits a file that it was only asked to read."""
    provider = turn.raven.models.providers.get(Local.name)
    if call.name not in ("edit_file", "write_file") or not isinstance(provider, Local):
        return None
    authors = (each.model for each in reversed(turn.session.messages) if each.calls)
    path = turn.workspace / os.path.expanduser(str(call.arguments.get("path", "")))
    if next(authors, None) in provider.small_models and os.path.exists(path):
        return Ask(tr("This small model sometimes changes a file by mistake."))
    return None


@hookimpl
def diagnose(raven: Raven, settings: Settings) -> list[Finding]:
    from raven_local.diagnosis import check

    shelf = raven.home / settings.folder.expanduser()
    return [check(model, shelf) for model in models_of(raven, Local.name)]
