"""What `knowledge_search` tells the model."""

from raven_kernel import REHEARSAL, ToolError, Turn, shorten
from raven_knowledge.library import Library
from raven_knowledge.settings import Settings
from raven_knowledge.sources import is_url
from raven_web import untrusted

BEHIND = "[The index is not up to date. The user can run `raven knowledge refresh`.]"
ROOM_FOR_NOTES = 200
ROOM_FOR_MARKS = 150


async def answer(query: str, count: int, settings: Settings, turn: Turn) -> str:
    if turn.raven.find(REHEARSAL):
        raise ToolError("No documents are searched in a rehearsal.")
    actor = turn.request.actor
    sees_all = actor.role == "owner" and actor.private
    async with Library(turn, settings) as library:
        within = [source for source, shared in library.sources.items() if shared or sees_all]
        if not within:
            if sees_all:
                return "There are no documents. The user can add some with `raven knowledge add`."
            return "No documents are shared with this chat."
        is_current = await library.catch_up(within)
        hits = await library.search(query, count, within)
    # A longer result would be cut, and its rest read from a file without its marks.
    limit = turn.raven.settings.limits.tool_output_characters
    room = min(settings.result_characters, limit) - ROOM_FOR_NOTES
    blocks: list[str] = []
    for number, hit in enumerate(hits, 1):
        block = f"[{number}] {hit.citation}\n{hit.text}"
        if blocks and len(block) + ROOM_FOR_MARKS > room:
            blocks.append(f"[{len(hits) - len(blocks)} more passages do not fit.]")
            break
        block = shorten(block, room - ROOM_FOR_MARKS)
        blocks.append(untrusted(block, turn) if is_url(hit.source) else block)
        room -= len(blocks[-1]) + 2
    blocks = blocks or ["No passage matches. Try other words."]
    return "\n\n".join(blocks if is_current else [*blocks, BEHIND])
