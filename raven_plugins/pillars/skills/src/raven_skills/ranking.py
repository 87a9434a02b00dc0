"""Keeps the search index in step with the skills."""

import asyncio
import os
from hashlib import sha256

from raven_search import Document, Index
from raven_skills.skill import Skill

MAX_SETS = 16


class Ranking:
    """The user's own skills are one source. A workspace's are another, named by their content."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self._lock = asyncio.Lock()

    async def search(
        self, query: str, skills: list[Skill], limit: int, strict: bool
    ) -> list[Skill]:
        own = [each for each in skills if each.source != "workspace"]
        sets = {"own": own}
        if theirs := [each for each in skills if each.source == "workspace"]:
            sets[_stamp(theirs)] = theirs
        async with self._lock:
            await self._update(sets)
        hits = await self.index.search(query, limit, list(sets), strict=strict)
        by_name = {each.name: each for each in skills}
        return [skill for hit in hits if (skill := by_name.get(hit.key.partition("/")[2]))]

    async def _update(self, sets: dict[str, list[Skill]]) -> None:
        stamps = await self.index.stamps()
        for source in stamps.keys() - sets.keys() if len(stamps) > MAX_SETS else ():
            await self.index.remove_source(source)
        for source, skills in sets.items():
            if stamps.get(source) != (stamp := _stamp(skills)):
                documents = [
                    Document(
                        f"{source}/{each.name}",
                        each.description,
                        title=each.name,
                        source=source,
                        scope=source,
                    )
                    for each in skills
                ]
                await self.index.replace(source, documents, stamp)


def _stamp(skills: list[Skill]) -> str:
    lines = "\n".join(f"{each.name} {each.description}" for each in skills)
    return sha256(os.fsencode(lines)).hexdigest()[:16]
