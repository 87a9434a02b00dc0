"""`remember`, `recall` and `forget`. None needs a model, and each has only its actor's scope."""

from typing import Annotated

from pydantic import Field

from raven_kernel import ToolError, Turn, tool
from raven_memory.memory import MEMORY
from raven_memory.showing import comes_from_elsewhere, is_tainted, listed

MAX_NOTE = 10_000
NOTED = "memory.noted"


@tool
async def remember(turn: Turn, text: str) -> str:
    """Keep one fact for later conversations, in words that stand alone."""
    if not text.strip() or len(text) > MAX_NOTE:
        raise ToolError(f"A note holds 1 to {MAX_NOTE} characters. Keep one fact in each.")
    if turn.request.ephemeral:
        raise ToolError("Nothing is kept from this conversation.")
    memory = turn.raven.service(MEMORY)
    untrusted = is_tainted(turn) or comes_from_elsewhere(text, turn)
    is_new = await memory.remember(text, turn.request.actor, untrusted=untrusted)
    turn.state.setdefault(NOTED, []).append(text)
    return "Remembered." if is_new else "Already remembered."


@tool(read_only=True)
async def recall(turn: Turn, query: str, limit: Annotated[int, Field(ge=1)] = 10) -> str:
    """Search your memory of earlier conversations. Best match first."""
    found = await turn.raven.service(MEMORY).search(query, turn.request.actor, min(limit, 1000))
    return listed(found, turn) or "Nothing was found."


@tool
async def forget(turn: Turn, text: str) -> str:
    """Erase one note from memory, given its words."""
    outcome = await turn.raven.service(MEMORY).forget(text, turn.request.actor)
    if outcome.removed:
        done = f"Forgotten:\n{listed(outcome.removed, turn)}"
    elif outcome.messages:
        done = "It was not yet a note, and will not become one."
    else:
        done = "Nothing was forgotten: no single note matches."
    if not outcome.similar:
        return done
    rest = "These are still there. To forget one, give its exact words:"
    return f"{done}\n{rest}\n{listed(outcome.similar, turn)}"
