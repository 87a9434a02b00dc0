"""The `memory` plugin: remembers people and conversations, in Markdown that they can edit."""

from collections.abc import AsyncIterator
from itertools import takewhile

from raven_kernel import (
    REDACTOR,
    Ask,
    Decision,
    Origin,
    Raven,
    Service,
    SessionDeleted,
    ToolCall,
    Turn,
    TurnEnded,
    hookimpl,
    in_thread,
    tr,
)
from raven_memory import personalizer, showing
from raven_memory.annotation import Annotator
from raven_memory.backend import BACKEND, Backend, Entry
from raven_memory.memory import MEMORY, Memory
from raven_memory.settings import Settings
from raven_memory.tools import NOTED, forget, recall, remember
from raven_search import EMBEDDER
from raven_upkeep import UPKEEP

__all__ = [
    "BACKEND",
    "MEMORY",
    "Backend",
    "Entry",
    "Memory",
    "Settings",
    "forget",
    "recall",
    "remember",
]

provides = [MEMORY]
requires = ["upkeep"]
uses = [EMBEDDER, REDACTOR]
watches = [TurnEnded, SessionDeleted]
recalls = True


@hookimpl
async def register_services(
    raven: Raven, settings: Settings
) -> AsyncIterator[dict[Service[Memory], Memory]]:
    memory = Memory(raven)
    if settings.annotate:
        raven.service(UPKEEP).add("memory", Annotator(memory, settings))
    try:
        yield {MEMORY: memory}
    finally:
        await memory.episodes.close()


@hookimpl
async def add_context(text: str, turn: Turn, settings: Settings) -> str | None:
    memory = turn.raven.service(MEMORY)
    if memory.is_rehearsing:
        return None
    return await showing.context(memory, text, turn, settings.budget_tokens)


@hookimpl(optionalhook=True)
async def describe_user(turn: Turn) -> str | None:
    memory = turn.raven.service(MEMORY)
    if memory.is_rehearsing:
        return None
    return await memory.profile(turn.request.actor) or None


@hookimpl
async def before_user_inbound(text: str, turn: Turn, settings: Settings) -> Decision | None:
    if not settings.personalize or turn.request.ephemeral or turn.iteration:
        return None
    return await personalizer.personalize(text, turn, settings)


@hookimpl
async def check_tool_call(call: ToolCall, turn: Turn) -> Ask | None:
    if call.name == "forget" and showing.is_tainted(turn):
        return Ask(tr("The conversation holds untrusted text, and this erases a note."), "forget")
    return None


@hookimpl
async def on_event(
    event: TurnEnded | SessionDeleted,
    turn: Turn | None,
    raven: Raven,
    settings: Settings,
) -> None:
    memory = raven.service(MEMORY)
    if memory.is_rehearsing:
        return
    if isinstance(event, SessionDeleted):
        await in_thread(memory.backlog.drop_session, event.session)
    elif turn and settings.annotate:
        _queue(turn, memory)


def _queue(turn: Turn, memory: Memory) -> None:
    """The turn's messages as they were stored, since a hook may have changed or refused one."""
    request = turn.request
    if request.origin != Origin.USER or request.ephemeral:
        return
    # To ask that something be forgotten is to say it once more.
    if any(call.name == "forget" for call in turn.tool_calls):
        return
    own = takewhile(lambda each: each.turn == request.id, reversed(turn.session.messages))
    now, noted = turn.raven.clock.now(), turn.state.get(NOTED, ())
    for message in reversed([each for each in own if each.role == "user"]):
        memory.hear(message.text, request.session, request.actor, now, noted)
