"""The `memory` plugin: remembers people and conversations, in Markdown that they can edit."""

from collections.abc import AsyncIterator
from itertools import takewhile

from raven_kernel import (
    REDACTOR,
    Ask,
    Decision,
    Deny,
    Origin,
    Raven,
    RequestJoined,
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
from raven_memory.scopes import scope_of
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
watches = [RequestJoined, TurnEnded, SessionDeleted]
recalls = True

JOINED = "memory.joined"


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
    if memory.is_rehearsing or _is_shared(turn):
        return None
    return await showing.context(memory, text, turn, settings.budget_tokens)


@hookimpl(optionalhook=True)
async def describe_user(turn: Turn) -> str | None:
    memory = turn.raven.service(MEMORY)
    if memory.is_rehearsing or _is_shared(turn):
        return None
    return await memory.profile(turn.request.actor) or None


@hookimpl
async def before_user_inbound(text: str, turn: Turn, settings: Settings) -> Decision | None:
    if not settings.personalize or turn.request.ephemeral or JOINED in turn.state:
        return None
    return await personalizer.personalize(text, turn, settings)


@hookimpl
async def check_tool_call(call: ToolCall, turn: Turn) -> Ask | Deny | None:
    if call.name in ("remember", "recall", "forget") and _is_shared(turn):
        return Deny("people with different memories share this turn.")
    if call.name == "forget" and showing.is_tainted(turn):
        return Ask(tr("The conversation holds untrusted text, and this erases a note."), "forget")
    return None


@hookimpl
async def on_event(
    event: RequestJoined | TurnEnded | SessionDeleted,
    turn: Turn | None,
    raven: Raven,
    settings: Settings,
) -> None:
    memory = raven.service(MEMORY)
    if memory.is_rehearsing:
        return
    if isinstance(event, SessionDeleted):
        await in_thread(memory.backlog.drop_session, event.session)
    elif turn and isinstance(event, RequestJoined):
        turn.state.setdefault(JOINED, []).append(event.request)
    elif turn and settings.annotate and not turn.request.ephemeral:
        _queue(turn, memory)


def _is_shared(turn: Turn) -> bool:
    """Whether a message of another scope has joined the turn, and so will get its reply."""
    joined = turn.state.get(JOINED, ())
    return any(scope_of(each.actor) != scope_of(turn.request.actor) for each in joined)


def _queue(turn: Turn, memory: Memory) -> None:
    """The turn's messages as they were stored, since a hook may have changed or refused one."""
    # To ask that something be forgotten is to say it once more.
    if any(call.name == "forget" for call in turn.tool_calls):
        return
    requests = {each.id: each for each in (turn.request, *turn.state.get(JOINED, ()))}
    own = takewhile(lambda each: each.turn == turn.request.id, reversed(turn.session.messages))
    now, noted = turn.raven.clock.now(), turn.state.get(NOTED, ())
    for message in reversed([each for each in own if each.role == "user"]):
        request = requests.get(message.injected or message.turn)
        if request and request.origin == Origin.USER and not request.ephemeral:
            memory.hear(message.text, request.session, request.actor, now, noted)
