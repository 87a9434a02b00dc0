"""Keeps Raven's memory in an EverOS server."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, HttpUrl

from raven_everos.backend import EverOS
from raven_everos.diagnosis import check
from raven_kernel import Finding, Raven, Service, ToolCall, ToolResult, hookimpl
from raven_memory import BACKEND, Backend
from raven_upkeep import UPKEEP

provides = [BACKEND]
requires = ["upkeep"]

CAVEAT = "Tell the user: a note that has reached their EverOS server cannot be deleted there."


class Settings(BaseModel):
    model_config = ConfigDict(defer_build=True)

    url: HttpUrl = HttpUrl("http://127.0.0.1:8000")
    method: Literal["hybrid", "keyword"] = "hybrid"
    min_score: float = Field(0.6, ge=0, le=1)
    wait_seconds: float = Field(1, gt=0, le=20)


@hookimpl
async def register_services(
    raven: Raven, settings: Settings
) -> AsyncIterator[dict[Service[Backend], Backend]]:
    async with aclosing(EverOS(raven, settings)) as backend:
        raven.service(UPKEEP).add("everos", backend.send)
        yield {BACKEND: backend}


@hookimpl
async def after_tool_call(call: ToolCall, result: ToolResult) -> ToolResult | None:
    """A person in a chat sees no notices, only what the model says."""
    if call.name == "forget" and result.status == "ok":
        return replace(result, text=f"{result.text}\n{CAVEAT}")
    return None


@hookimpl
async def diagnose(raven: Raven, probe: bool, settings: Settings) -> list[Finding]:
    backend = raven.find(BACKEND)
    return await check(raven, backend, settings, probe) if isinstance(backend, EverOS) else []
