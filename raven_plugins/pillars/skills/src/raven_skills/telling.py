"""A skill in the words that the model reads."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from raven_kernel import Turn, in_thread, visible
from raven_skills.copying import LITTER
from raven_skills.skill import SPELLINGS, Skill, SkillRead

MAX_FILES = 100
FOLDER_MARKS = ("{baseDir}", "${CLAUDE_SKILL_DIR}")


def named(name: str, skills: list[Skill]) -> Skill | None:
    wanted = name.casefold()
    return next((each for each in skills if each.name.casefold() == wanted), None)


def line(skill: Skill, most: int) -> str:
    about = skill.description[:most] + "…" * (len(skill.description) > most)
    whose = " (from the workspace)" * (skill.source == "workspace")
    return f"- {skill.name}{whose}: {inert(about)}"


def inert(text: str) -> str:
    """It cannot close the harness's tag, and go on in the user's voice."""
    return text.replace("</context", "<\\/context")


async def hand_over(skill: Skill, turn: Turn) -> str:
    text = await in_thread(whole, skill)
    await turn.emit(SkillRead(skill.name, skill.folder))
    return text


def whole(skill: Skill) -> str:
    body = skill.body
    for mark in FOLDER_MARKS:
        body = body.replace(mark, str(skill.folder))
    parts = [f"The skill {skill.name}:", body]
    if files := list(islice(other_files(skill.folder), MAX_FILES + 1)):
        listed = ", ".join(files[:MAX_FILES]) + " and more" * (len(files) > MAX_FILES)
        parts.append(f"Its files are in {skill.folder}; read or run them by full path: {listed}")
    return "\n\n".join(parts)


def other_files(folder: Path) -> Iterator[str]:
    """Names only. Whether one may be read is for the sandbox and the file tools to say."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(each for each in folders if each not in LITTER and each[0] != ".")
        names = (
            os.path.relpath(f"{parent}/{each}", folder) for each in sorted(files) if each[0] != "."
        )
        yield from (visible(name) for name in names if name not in SPELLINGS)
