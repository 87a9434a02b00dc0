"""Runs plugins' own work off the reply's path."""

from collections.abc import AsyncIterator

from pydantic import BaseModel, ConfigDict, Field

from raven_kernel import (
    Event,
    Finding,
    ModelRequest,
    Raven,
    Service,
    Turn,
    TurnEnded,
    TurnStarted,
    hookimpl,
    tr,
)
from raven_upkeep.jobs import Job, Outcome
from raven_upkeep.service import Upkeep

__all__ = ["UPKEEP", "Job", "Outcome", "Upkeep"]

UPKEEP = Service[Upkeep]("upkeep")
provides = [UPKEEP]
watches = [TurnStarted, TurnEnded]


class Settings(BaseModel):
    model_config = ConfigDict(defer_build=True)

    every_seconds: float = Field(60, ge=1, le=86_400)
    detach: bool = True
    one_at_a_time: tuple[str, ...] = ("local", "ollama", "ollama_chat")


@hookimpl
async def register_services(
    raven: Raven, settings: Settings
) -> AsyncIterator[dict[Service[Upkeep], Upkeep]]:
    upkeep = Upkeep(raven, settings)
    try:
        yield {UPKEEP: upkeep}
    finally:
        await upkeep.close()


@hookimpl
async def on_event(event: Event, turn: Turn, raven: Raven) -> None:
    if isinstance(event, TurnStarted):
        await raven.service(UPKEEP).turn_started(turn)
    else:
        raven.service(UPKEEP).turn_ended(turn)


# First, so that no cap or ledger counts a call that is put off.
@hookimpl(tryfirst=True)
async def call_model(request: ModelRequest, turn: Turn) -> None:
    await turn.raven.service(UPKEEP).admit(request, turn)


@hookimpl
async def diagnose(raven: Raven) -> list[Finding]:
    mend = tr("Run `raven upkeep` to try it again now.")
    return [
        Finding("upkeep", "warning", f"{name}: {error}", mend)
        for name, error in raven.service(UPKEEP).failing().items()
    ]
