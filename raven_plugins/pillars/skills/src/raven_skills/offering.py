"""What rides with a user's message. Nothing goes into the system text, which must not change.

The session's note holds what the model has been told, so that it is told only what differs.
"""

from zlib import crc32

from raven_kernel import ModelRequest, Note, Origin, Turn, english, estimate_tokens
from raven_skills.library import SKILLS
from raven_skills.skill import Skill
from raven_skills.telling import hand_over, inert, line, named
from raven_skills.tools import TOOLS

MENU = "Skills hold instructions for kinds of task."
HOW = 'If one fits, first use tool_call to run read_skill with {"name": ...}, and follow it.'
CALLED = "The user has called for a skill. Follow it; $ARGUMENTS is the rest of the message."
LINE_CHARACTERS = 250
RELEVANT = 5
RECENT_MESSAGES = 20
MAX_ALWAYS_TOKENS = 8000


async def offer(found: list[Skill], text: str, turn: Turn, budget: int) -> str | None:
    parts = [await _called_for(found, text, turn)]
    tools = turn.request.rights.tools
    if tools is None or "read_skill" in tools:
        offered = [each for each in found if each.is_offered]
        parts += await _news(offered, turn, budget)
        for each in TOOLS if "skills" in turn.session.notes else ():
            turn.raven.tools.wake(each.name)
        if not _fit([each for each in offered if not each.always], budget):
            parts.append(await _relevant(found, text, turn, "\n".join(parts)))
    return "\n".join(filter(None, parts)) or None


async def watch_menu(request: ModelRequest, turn: Turn) -> None:
    """Once the menu has been cut from a long history, the next message carries it again."""
    if request.purpose != "main" or not turn.session.notes["skills"].data:
        return
    if not any(MENU in each.context for each in request.messages):
        await turn.session.append(Note("skills", {}))


async def _called_for(found: list[Skill], text: str, turn: Turn) -> str:
    if turn.request.origin != Origin.USER or not text.startswith("/"):
        return ""
    skill = named(text.split(maxsplit=1)[0][1:], found)
    if not (skill and skill.for_user):
        return ""
    if skill.problem:
        why = inert(english(skill.problem))
        return f"Tell the user that the skill {skill.name} cannot be used. {why}"
    body = inert(await hand_over(skill, turn))
    return f"{CALLED}\n{body}"


async def _news(offered: list[Skill], turn: Turn, budget: int) -> list[str]:
    note = turn.session.notes.get("skills")
    told: dict[str, int] = note.data.get("told", {}) if note else {}
    now = {each.name: _mark(each) for each in offered}
    if now == told:
        return []
    fresh = [each for each in offered if told.get(each.name) != now[each.name]]
    parts = ["New or changed skills:" * bool(fresh) if told else f"{MENU} {HOW}"]
    inline = [e for e in fresh if e.always and estimate_tokens(e.body) <= MAX_ALWAYS_TOKENS]
    parts.append(_menu([each for each in fresh if each not in inline], budget))
    if gone := sorted(told.keys() - now.keys()):
        parts.append(f"Skills that are gone: {_names(gone, budget)}")
    parts += [f"Always follow this. {inert(await hand_over(each, turn))}" for each in inline]
    await turn.session.append(Note("skills", {"told": now}))
    return parts


def _mark(skill: Skill) -> int:
    return crc32(f"{skill.source}{skill.description}{skill.body * skill.always}".encode())


def _menu(skills: list[Skill], budget: int) -> str:
    if _fit(skills, budget):
        return "\n".join(line(each, LINE_CHARACTERS) for each in skills)
    # A workspace full of skills must not push the user's own off the menu.
    own = [each for each in skills if each.source != "workspace"]
    if own and _fit(own, budget // 2):
        theirs = [each for each in skills if each.source == "workspace"]
        return f"{_menu(own, budget)}\nThe workspace has more. {_menu(theirs, budget // 2)}"
    names = _names([each.name for each in skills], budget // 2)
    return f'Search them by running find_skill with {{"query": ...}}. They are: {names}'


def _names(names: list[str], budget: int) -> str:
    listed = ", ".join(names)
    return listed if estimate_tokens(listed) <= budget else f"{len(names)} in all."


def _fit(skills: list[Skill], budget: int) -> bool:
    for each in skills:
        if (budget := budget - estimate_tokens(line(each, LINE_CHARACTERS))) < 0:
            return False
    return True


async def _relevant(found: list[Skill], text: str, turn: Turn, said: str) -> str:
    hits = await turn.raven.service(SKILLS).search(text, found, RELEVANT, strict=True)
    said += "\n".join(each.context for each in turn.session.messages[-RECENT_MESSAGES:])
    lines = (line(each, LINE_CHARACTERS) for each in hits if not each.always)
    fresh = [each for each in lines if each not in said]
    return "\n".join(["Skills that may fit this message:", *fresh]) if fresh else ""
