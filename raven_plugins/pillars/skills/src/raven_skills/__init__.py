"""The `skills` plugin: finds, offers and installs skills in the SKILL.md format."""

from collections.abc import AsyncIterator
from typing import Any

from raven_kernel import Finding, ModelAnswered, Raven, Service, Tool, Turn, hookimpl, tr
from raven_skills import specs
from raven_skills.copying import copy_skill
from raven_skills.library import EMBEDDER, READ_ONLY, SKILLS, Settings, Skills
from raven_skills.skill import Skill, SkillRead, check_name, read_skill_file, render_skill
from raven_skills.tools import TOOLS

__all__ = [
    "SKILLS",
    "Settings",
    "Skill",
    "SkillRead",
    "Skills",
    "check_name",
    "copy_skill",
    "read_skill_file",
    "render_skill",
]

provides = [SKILLS, READ_ONLY]
uses = [EMBEDDER]
hookspecs = [specs]
watches = [ModelAnswered]
recalls = True


@hookimpl
async def register_services(
    raven: Raven, settings: Settings
) -> AsyncIterator[dict[Service[Any], object]]:
    skills = Skills(raven, settings)
    yield {SKILLS: skills, READ_ONLY: skills.read_only}
    await skills.close()


@hookimpl
async def register_tools() -> list[Tool]:
    return TOOLS


@hookimpl
async def add_context(text: str, turn: Turn, settings: Settings) -> str | None:
    found = await turn.raven.service(SKILLS).all(turn.workspace)
    if not (found or "skills" in turn.session.notes):
        return None
    from raven_skills.offering import offer

    return await offer(found, text, turn, settings.menu_tokens)


@hookimpl
async def on_event(event: ModelAnswered, turn: Turn | None) -> None:
    if turn and "skills" in turn.session.notes:
        from raven_skills.offering import watch_menu

        await watch_menu(event.request, turn)


@hookimpl
async def diagnose(raven: Raven) -> list[Finding]:
    return [
        Finding("skills", "warning", f"{each.folder}: {each.problem}", tr("Mend it, or remove it."))
        for each in await raven.service(SKILLS).all(raven.workspace)
        if each.state == "invalid"
    ]
