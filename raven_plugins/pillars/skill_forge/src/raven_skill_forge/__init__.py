"""The `skill_forge` plugin: drafts skills from finished work; scores, revises and retires them."""

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from raven_kernel import (
    REDACTOR,
    REHEARSAL,
    Actor,
    Event,
    ModelRequest,
    Note,
    Raven,
    RequestJoined,
    Service,
    SessionDeleted,
    Turn,
    TurnEnded,
    TurnStarted,
    hookimpl,
)
from raven_search import EMBEDDER
from raven_skill_forge.settings import Settings
from raven_skills import SkillRead
from raven_upkeep import UPKEEP

if TYPE_CHECKING:
    from raven_skill_forge.watching import Watcher

__all__ = ["Settings"]

WATCHER: "Service[Watcher]" = Service("skill_forge")

provides = [WATCHER]
requires = ["skills", "upkeep"]
uses = [EMBEDDER, REDACTOR]
watches = [TurnStarted, RequestJoined, SkillRead, TurnEnded, SessionDeleted]


@hookimpl
async def register_services(
    raven: Raven, settings: Settings
) -> AsyncIterator[dict[Service[Any], object]]:
    from raven_skill_forge.watching import Watcher

    watcher = Watcher(raven, settings)
    raven.service(UPKEEP).add("skill_forge", watcher.work)
    try:
        yield {WATCHER: watcher}
    finally:
        await watcher.close()


@hookimpl
async def before_user_inbound(turn: Turn) -> None:
    await _mark_guest(turn.request.actor, turn)


@hookimpl
async def on_event(event: Event, turn: Turn | None, raven: Raven) -> None:
    if raven.find(REHEARSAL) or (turn and turn.request.ephemeral):
        return
    watcher = raven.service(WATCHER)
    match event:
        case TurnStarted() if turn:
            await watcher.tell_news(turn)
        case RequestJoined(request) if turn:
            await _mark_guest(request.actor, turn)
        case SkillRead() if turn:
            await watcher.note_read(event.name, event.folder, turn)
        case TurnEnded(reply) if turn:
            watcher.note_end(turn, reply)
        case SessionDeleted(session):
            await watcher.forget(session)


# After upkeep and the spending caps, so that a call which they put off is not counted.
@hookimpl(trylast=True)
async def call_model(request: ModelRequest, turn: Turn) -> None:
    if request.purpose == "skill_forge":
        await turn.raven.service(WATCHER).count_call()


async def _mark_guest(actor: Actor, turn: Turn) -> None:
    """A history does not say who spoke, so the session keeps a note that a guest has."""
    if actor.role != "owner" and "skill_forge" not in turn.session.notes:
        await turn.session.append(Note("skill_forge", {"format_version": 1, "guest": True}))
