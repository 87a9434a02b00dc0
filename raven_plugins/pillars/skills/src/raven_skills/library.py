"""All the skills that a workspace has, for the model and the commands alike."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field

from raven_kernel import EXECUTOR, REHEARSAL, Raven, Service, in_thread, tr
from raven_skills.skill import Skill

if TYPE_CHECKING:
    from raven_skills.finding import Memory
    from raven_skills.ranking import Ranking

# The keys of raven_search and raven_places, by name: `raven --help` must import neither.
EMBEDDER = Service[Any]("embedder")
READ_ONLY = Service[Callable[[], Iterable[str]]]("read_only")

IN_WORKSPACE = (".agents/skills", ".claude/skills", "skills")
BLOCKED = ".blocked"
MAX_ALWAYS = 5


class Settings(BaseModel):
    folders: list[str] = []
    workspace: bool = True
    menu_tokens: int = Field(1500, ge=0)
    hub_url: str | None = None
    hub_key: str | None = None


class Skills:
    def __init__(self, raven: Raven, settings: Settings) -> None:
        self.folder = raven.home / "skills"
        self.settings = settings
        self._raven = raven
        self._configured = [raven.home / os.path.expanduser(each) for each in settings.folders]
        self._memory: Memory = {}
        self._linked: list[str] = []
        self._ranking: Ranking | None = None

    async def all(self, workspace: Path) -> list[Skill]:
        """As they are on disk now, in order of precedence, the unusable ones too."""
        offered = await self._raven.hooks.collect("skill_folders", list, raven=self._raven)
        tops = [
            (self.folder, "home"),
            *((folder, "configured") for folder in self._configured),
            *((folder, "plugin") for folders in offered for folder in folders),
            *(
                (f"{workspace}/{each}", "workspace")
                for each in IN_WORKSPACE * self.settings.workspace
            ),
        ]
        found = [(os.fspath(top), source) for top, source in tops if os.path.isdir(top)]
        return await in_thread(self._survey, found, workspace) if found else []

    async def search(
        self, query: str, among: list[Skill], limit: int, *, strict: bool = False
    ) -> list[Skill]:
        """Of what `all` gave, those that the model is offered, best first."""
        if not (offered := [each for each in among if each.is_offered]):
            return []
        if self._ranking is None:
            from raven_search import Index
            from raven_skills.ranking import Ranking

            file, embedder = self._raven.home / "cache/skills/index.db", self._raven.find(EMBEDDER)
            index = Index() if self._raven.find(REHEARSAL) else Index(file, embedder)
            self._ranking = Ranking(index)
        return await self._ranking.search(query, offered, limit, strict)

    def blocked(self) -> list[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return os.listdir(self.folder / BLOCKED)
        return []

    def read_only(self) -> list[str]:
        """The real places of the user's own skills, where commands may read and not write."""
        linked = [self.folder] if self.folder.is_symlink() else []
        return [*map(os.path.realpath, (*linked, *self._configured)), *self._linked]

    async def close(self) -> None:
        if self._ranking:
            await self._ranking.index.close()

    def _survey(self, tops: list[tuple[str, str]], workspace: Path) -> list[Skill]:
        from raven_skills.finding import Search

        own = [os.path.realpath(top) for top, source in tops if source != "workspace"]
        # A relative path there follows the workspace, which may be a stranger's.
        own += map(os.path.realpath, filter(os.path.isabs, self._places("readable", "writable")))
        closed = [os.path.realpath(workspace / each) for each in self._places("hidden")]
        if self._raven.home not in workspace.parents:
            closed.append(os.path.realpath(self._raven.home))
        search, found = Search(self._memory, closed), list[Skill]()
        for top, source in tops:
            allowed = [os.path.realpath(workspace)] if source == "workspace" else own
            found += search.below(top, source, allowed)
        self._memory, self._linked = search.read, search.linked
        return self._judged(found)

    def _places(self, *kinds: str) -> list[str]:
        settings = (plugin := self._raven.plugins.get("places")) and plugin.settings
        return [os.path.expanduser(path) for kind in kinds for path in getattr(settings, kind, ())]

    def _judged(self, found: list[Skill]) -> list[Skill]:
        from raven_skills.needs import Machine

        machine = Machine(getattr(self._raven.find(EXECUTOR), "elsewhere", False))
        blocked, always = set(self.blocked()), 0
        judged: list[Skill] = []
        firsts: dict[str, Skill] = {}
        for skill in found:
            first = firsts.setdefault(name := skill.name.casefold(), skill)
            if name in blocked:
                skill = replace(skill, state="blocked", problem=tr("You have blocked it."))
            elif first is not skill:
                why = tr("The skill in {path} has the same name.", path=first.folder)
                skill = replace(skill, state="shadowed", problem=why)
            elif skill.needs and (lack := machine.lack(skill.needs)):
                skill = replace(skill, state="unavailable", problem=lack)
            if skill.always:
                if skill.is_offered and skill.source != "workspace" and always < MAX_ALWAYS:
                    always += 1
                else:
                    skill = replace(skill, always=False)
            judged.append(skill)
        return judged


SKILLS = Service[Skills]("skills")
