"""`/status`. It tells only of the conversation that asks."""

from contextlib import suppress

from raven_chat_commands.model import model_line
from raven_kernel import SESSIONS, ConfigError, Turn, system_text, tr


async def run(argument: str, turn: Turn) -> str:
    turn.session = await turn.raven.service(SESSIONS).read(turn.request.session)
    lines = [await model_line(turn), _activity(turn)]
    with suppress(ConfigError):  # the first line has said that there is no model
        lines.append(await _context(turn))
    lines.append(tr("Mode: {mode}", mode=turn.request.rights.mode))
    return "\n".join(f"- {line}" for line in lines)


def _activity(turn: Turn) -> str:
    session = turn.session
    unanswered = turn.raven.spine.requests(session.name)
    if not unanswered:
        return tr("Nothing is running.")
    waiting = len(unanswered) - 1
    if tools := ", ".join(dict.fromkeys(each.name for each in session.open_calls.values())):
        return tr(
            "A turn is running, at {tools}. Messages that wait: {count}", tools=tools, count=waiting
        )
    return tr("A turn is running. Messages that wait: {count}", count=waiting)


async def _context(turn: Turn) -> str:
    raven = turn.raven
    tools = raven.tools.toolset(turn.request.rights).declared
    request = await raven.models.request("main", turn, system=await system_text(turn), tools=tools)
    used = request.fixed_tokens + sum(each.tokens for each in turn.session.messages)
    await raven.models.learn_window(request.model)
    room = raven.models.known_room(request.model)
    if used > room or "curator" in turn.session.notes:
        return tr(
            "Context: about {used:,} tokens, cut to fit within {room:,}", used=used, room=room
        )
    return tr(
        "Context: about {used:,} of {room:,} tokens ({share:.0%})",
        used=used,
        room=room,
        share=used / room,
    )
