"""The `message` tool."""

from typing import Annotated

from pydantic import Field

from raven_access.roster import load
from raven_access.settings import Settings
from raven_gateway import GATEWAY, outbound
from raven_kernel import (
    REHEARSAL,
    Ask,
    Deny,
    ToolCall,
    ToolError,
    Turn,
    tool,
    tr,
    well_formed,
)
from raven_places import Places

MOST_FILES = 10
MOST_CHARACTERS = 100_000
MOST_IN_A_TURN = 50
MOST_LISTED = 50
JUDGED, SENT = "access.judged", "access.sent"
CURRENT, OWN = "this chat", "the owner's private chat"


@tool(load="on_demand")
async def message(
    turn: Turn,
    settings: Settings,
    text: Annotated[str, Field(max_length=MOST_CHARACTERS)] = "",
    files: Annotated[list[str], Field(max_length=MOST_FILES, description="paths")] | None = None,
    chat: Annotated[str, Field(description="CHANNEL:ID; default: this chat")] | None = None,
) -> str:
    """Send text or files now, to this chat or another allowed one. Your answer needs no call."""
    raven, address = turn.raven, _address(chat, turn)
    if address not in (allowed := _allowed(turn, settings)):
        listed = [f"{each} ({what})" for each, what in allowed.items()][:MOST_LISTED]
        raise ToolError(f"That chat is not allowed. Allowed: {', '.join(listed) or 'none'}.")
    if turn.state.get(SENT, 0) >= MOST_IN_A_TURN:
        raise ToolError(f"A turn may send {MOST_IN_A_TURN} messages.")
    reals = [_judged(path, turn) for path in dict.fromkeys(files or ())]
    if not ((text := await outbound(well_formed(text).strip(), turn)) or reals):
        raise ToolError("There is nothing to send. Give text or files.")
    if raven.find(REHEARSAL):
        return "This is a rehearsal, so nothing was sent."
    gateway, (channel, _, id) = raven.service(GATEWAY), address.partition(":")
    with gateway.parcels.packing() as pack:
        copies = [await pack(each) for each in reals]
        if allowed[address] == CURRENT and (line := gateway.lines.get(channel)):
            await line.leave_preview(turn.request.id)
        await gateway.say(channel, id, text, copies)
    turn.state[SENT] = turn.state.get(SENT, 0) + 1
    return f"It is on its way to {address}."


async def judge(call: ToolCall, turn: Turn, settings: Settings) -> Deny | list[Ask]:
    asks = []
    for path in call.arguments.get("files") or ():
        if isinstance(verdict := await _judge_file(path, call, turn), Deny):
            return verdict
        asks += [verdict] if verdict else []
    address = _address(call.arguments.get("chat"), turn)
    is_others = _allowed(turn, settings).get(address, CURRENT) not in (CURRENT, OWN)
    if is_others and (turn.untrusted or any(each.untrusted for each in turn.session.messages)):
        why = tr("The conversation holds untrusted text, and this writes to {chat}.", chat=address)
        asks.append(Ask(why))
    return asks


async def _judge_file(path: str, call: ToolCall, turn: Turn) -> Deny | Ask | None:
    """As `read_file` is judged, so that the owner's deny rules hold for this too."""
    places, tools, rights = Places.of(turn), turn.raven.tools, turn.request.rights
    reader = tools.toolset(rights).get("read_file")
    if rights.tools is not None and not reader:
        return Deny("this turn may not read files, so it cannot send one.")
    if "\0" in path or path != well_formed(path) or not (real := places.resolve(path)):
        return Deny(f"{path[:200]!r} is not a path that can be followed.")
    if reader:
        reading = ToolCall(call.id, reader.name, {"path": path})
        if isinstance(denial := await tools.verdicts(reading, reader, turn), Deny):
            return denial
    turn.state.setdefault(JUDGED, {})[path] = real
    return places.judge(real, writes=False)


def _judged(path: str, turn: Turn) -> str:
    """An approval can take long, and a folder may have become a link meanwhile."""
    real = Places.of(turn).resolve(path)
    if real is None or real != turn.state.get(JUDGED, {}).get(path):
        raise ToolError(f"{path} now leads somewhere else; try again.")
    return real


def _address(chat: str | None, turn: Turn) -> str:
    actor = turn.request.actor
    return (chat or "").strip() or f"{actor.channel}:{actor.chat}"


def _allowed(turn: Turn, settings: Settings) -> dict[str, str]:
    """Each chat, and what it is. A guest has only the one that they write from."""
    found: dict[str, str] = {}
    if turn.request.actor.role == "owner":
        roster = load(turn.raven.home)
        found |= dict.fromkeys(roster.allowed_chats(settings), "allowed by the owner")
        found |= dict.fromkeys(roster.allowed_groups(settings), "a group")
        found |= dict.fromkeys(roster.owners_chats(settings), OWN)
    found[_address(None, turn)] = CURRENT
    lines = turn.raven.service(GATEWAY).lines
    return {k: v for k, v in reversed(found.items()) if k.partition(":")[0] in lines}
