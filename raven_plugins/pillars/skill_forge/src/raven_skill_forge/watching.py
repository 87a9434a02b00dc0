"""The forge's part in a turn: it notes what happened, and tells the owner what has changed."""

import asyncio
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from raven_kernel import Notice, Origin, Raven, RavenError, Reply, Turn, in_thread, tr
from raven_skill_forge.detecting import NAME, is_stranger, sighting_of
from raven_skill_forge.evidence import Sighting, digest
from raven_skill_forge.settings import Settings
from raven_skill_forge.shelf import text_of
from raven_skill_forge.store import Store
from raven_skill_forge.wording import sentence
from raven_skills import SKILLS

if TYPE_CHECKING:
    from raven_skill_forge.forge import Forge

STANDING = f"{NAME}.standing"


class Watcher:
    def __init__(self, raven: Raven, settings: Settings) -> None:
        self._raven, self._settings, self._store = raven, settings, Store(raven.home)
        self._posting: asyncio.Task[None] | None = None
        self._day: date | None = None

    async def tell_news(self, turn: Turn) -> None:
        """At the owner's next turn, since nobody may be there when upkeep runs."""
        is_owner = turn.request.origin == Origin.USER and not is_stranger(turn.request.actor)
        if is_owner and self._store.news_file.exists():
            for item in await in_thread(self._store.take_news):
                await turn.emit(Notice(sentence(item.name, item.change), "info", plugin=NAME))

    async def note_read(self, name: str, folder: Path, turn: Turn) -> None:
        """A skill that is in every conversation says nothing about how this task was done."""
        skills = await self._raven.service(SKILLS).all(turn.workspace)
        if any(each.always and each.folder == folder for each in skills):
            turn.state.setdefault(STANDING, []).append(name)
            return
        # A workspace's skill may have the name of one of the forge's.
        is_ours = folder.resolve() == (self._raven.home / "skills" / name).resolve()
        text = text_of(folder / "SKILL.md") if is_ours else None
        turn.state.setdefault(NAME, {})[name] = digest(text) if text else ""

    def note_end(self, turn: Turn, reply: Reply) -> None:
        now = self._raven.clock.now()
        seen = sighting_of(turn, reply, now, self._settings.min_steps)
        seen.is_asked = turn.request.origin == Origin.USER
        seen.standing = turn.state.get(STANDING, [])
        begins_a_day = seen.is_asked and now.date() != self._day
        if seen.case or seen.reads or seen.standing or seen.correction or begins_a_day:
            self._day = now.date() if seen.is_asked else self._day
            self._posting = asyncio.create_task(self._post(seen, self._posting))

    async def work(self, turn: Turn) -> bool:
        await self._flush()
        return await self._forge.work(turn)

    async def count_call(self) -> None:
        await self._forge.count_call()

    async def forget(self, session: str) -> None:
        await self._flush()
        await self._forge.forget(session)

    async def close(self) -> None:
        await self._flush()
        if "_forge" in vars(self):
            await self._forge.close()

    @cached_property
    def _forge(self) -> "Forge":
        from raven_skill_forge.forge import Forge

        return Forge(self._raven, self._settings)

    async def _flush(self) -> None:
        if self._posting:
            await asyncio.wait([self._posting])

    async def _post(self, seen: Sighting, earlier: asyncio.Task[None] | None) -> None:
        if earlier:
            await asyncio.wait([earlier])
        try:
            await in_thread(self._store.post, seen)
        except (OSError, RavenError) as error:
            await self._raven.report(NAME, tr("a finished turn was not noted"), error, None)
