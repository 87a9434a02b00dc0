"""Puts skills into the home folder, and takes them out."""

import os
import shutil
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from raven_kernel import ConfigError, suggest, tr
from raven_skills.copying import copy_skill
from raven_skills.finding import Search
from raven_skills.library import IN_WORKSPACE
from raven_skills.skill import Skill


def choose(top: Path, names: Collection[str]) -> list[Skill]:
    """The skills of a source, or those named. None is taken unless all are valid."""
    search, found = Search(), dict[str, Skill]()
    for folder in (top, *(top / each for each in IN_WORKSPACE)):
        # Repositories often hold a copy of a skill for each agent. The shallowest is taken.
        for skill in search.below(str(folder), "download", [str(top)]):
            found.setdefault(skill.name.casefold(), skill)
        if any(each.folder == top for each in found.values()):
            break
    if not found:
        raise ConfigError(tr("The source has no SKILL.md. If it lies deeper, give --path."))
    for name in names:
        if name.casefold() not in found:
            hint = suggest(name, found)
            raise ConfigError(tr("There is no skill {name!r}. {hint}", name=name, hint=hint))
    chosen = [found[name] for name in dict.fromkeys(map(str.casefold, names)) or found]
    for skill in chosen:
        if skill.problem:
            text = tr("Nothing was installed. {name}: {why}", name=skill.name, why=skill.problem)
            if len(chosen) > 1:
                text = tr("{why} To take others, name each with --skill.", why=text)
            raise ConfigError(text)
    return chosen


def stage(skill: Skill, scratch: Path) -> Skill:
    """The person is shown this copy, so what they agree to is what is installed."""
    copy_skill(skill.folder, folder := scratch / "new" / skill.name)
    return replace(skill, folder=folder)


def settle(staged: list[Skill], replaced: list[Path], home: Path, scratch: Path) -> None:
    moves = [(old, scratch / f"old-{number}") for number, old in enumerate(replaced)]
    moves += [(each.folder, home / each.name) for each in staged]
    with ExitStack() as undo:
        for source, target in moves:
            if os.path.lexists(target):
                raise ConfigError(tr("{path} exists already.", path=target))
            source.rename(target)
            undo.callback(target.rename, source)
        undo.pop_all()


def entry_of(skill: Skill, home: Path) -> Path:
    """The folder or link in the home folder that is this skill, and no other."""
    for parent, folders, _ in os.walk(home.resolve()) if skill.source == "home" else ():
        paths = (Path(parent, each) for each in folders)
        if entry := next((p for p in paths if skill.folder in (p, _real(p))), None):
            return entry
    text = tr(
        "{name} is in {path}, which Raven does not manage. Use: raven skills block {name}",
        name=skill.name,
        path=skill.folder,
    )
    raise ConfigError(text)


def delete(entry: Path) -> None:
    if entry.is_symlink():
        entry.unlink()
    else:
        shutil.rmtree(entry.rename(entry.with_name(f".old-{os.urandom(4).hex()}")))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
