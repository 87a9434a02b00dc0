"""`find_skill` and `read_skill`. The model hears of neither until it has a skill to read.

Then they are loaded on demand, so that adding another skill changes no prefix.
"""

from collections.abc import Callable
from functools import cache

from raven_kernel import Json, Tool, ToolError, Turn, english, suggest, tool
from raven_skills.library import SKILLS

MAX_FOUND = 50


async def find_skill(query: str, turn: Turn, limit: int = 5) -> str:
    """Search the skills, which are instructions for kinds of task. The best is first."""
    skills = turn.raven.service(SKILLS)
    known = await skills.all(turn.workspace)
    if not any(each.is_offered for each in known):
        return "There are no skills."
    from raven_skills.telling import line

    found = await skills.search(query, known, min(max(limit, 1), MAX_FOUND))
    return "\n".join(line(each, 1024) for each in found) or "No skill matches. Try other words."


async def read_skill(name: str, turn: Turn) -> str:
    """Get a skill's instructions, and the list of its other files."""
    from raven_skills.telling import hand_over, named

    known = await turn.raven.service(SKILLS).all(turn.workspace)
    if not (skill := named(name.strip(), known)):
        hint = english(suggest(name[:100], [each.name for each in known if each.is_offered]))
        raise ToolError(f"There is no skill {name[:100]!r}. {hint}")
    if not skill.is_offered:
        why = skill.problem or f"Only the user can start it, by typing /{skill.name}."
        raise ToolError(f"The skill {skill.name} cannot be used. {english(why)}")
    return await hand_over(skill, turn)


def _deferred(function: Callable[..., object], **types: str) -> Tool:
    """Building a tool's validator takes a millisecond, which most runs would spend for nothing."""
    built = cache(tool(function).build)
    properties = {name: {"type": kind} for name, kind in types.items()}
    parameters: Json = {"type": "object", "properties": properties, "required": [*types][:1]}
    return Tool(
        function.__name__,
        function.__doc__ or "",
        parameters,
        lambda arguments, turn: built().run(arguments, turn),
        read_only=True,
        load="dormant",
        check=lambda arguments: built().check(arguments),
    )


TOOLS = [
    _deferred(find_skill, query="string", limit="integer"),
    _deferred(read_skill, name="string"),
]
