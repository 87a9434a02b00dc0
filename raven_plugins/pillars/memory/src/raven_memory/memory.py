"""The memory service: notes, profiles and the backlog of each scope."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from raven_kernel import (
    REDACTOR,
    REHEARSAL,
    SESSIONS,
    Actor,
    Raven,
    Service,
    in_thread,
    shorten,
    write_private,
)
from raven_memory import authorship, markdown, profile
from raven_memory.backend import BACKEND, Backend, Entry
from raven_memory.backlog import Backlog, Said, Ticket, sentences
from raven_memory.episodes import Episodes, key_of
from raven_memory.profile import Fact, plain
from raven_memory.scopes import Layout, digest, scope_of
from raven_search import EMBEDDER, rank, terms

PROFILE = "profile"
"""The `source` of a hit that is a fact of the profile."""
MAX_QUEUED = 4000
THE_OWNER = Actor()


class Lesson(BaseModel):
    """A note from annotation. With a `section` it joins the profile, maybe in place of a fact."""

    entry: Entry
    section: str | None = None
    replaces: str | None = None


class Lessons(BaseModel):
    """One answer of the model. It is stored before it is applied, so that none is asked twice."""

    format: int = 1
    tickets: list[Ticket]
    lessons: list[Lesson]


@dataclass
class Forgetting:
    """`similar` notes are still there. `messages` counts those of the backlog that were cut."""

    removed: list[Entry] = field(default_factory=list)
    similar: list[Entry] = field(default_factory=list)
    messages: int = 0


class Memory:
    def __init__(self, raven: Raven) -> None:
        self._raven = raven
        self.layout = Layout(raven.home)
        self.backlog = Backlog(self.layout.queue)
        self.episodes = Episodes(self.layout, raven.find(EMBEDDER))
        self.last_heard: dict[str, datetime] = {}
        """When this Raven last heard from each conversation that may still be going on."""

    @property
    def is_rehearsing(self) -> bool:
        return bool(self._raven.find(REHEARSAL))

    @property
    def backend(self) -> Backend:
        provided = self._raven.find(BACKEND)
        return self.episodes if provided is None else provided

    def clean(self, text: str) -> str:
        """The text as it may be stored."""
        redactor = self._raven.find(REDACTOR)
        return markdown.tidy(redactor.mask(text) if redactor else text)

    async def remember(self, text: str, actor: Actor, *, untrusted: bool = False) -> bool:
        """One note that somebody asks for, even if it was once forgotten. False if it is known."""
        entry = Entry(self.clean(text), self._raven.clock.now(), untrusted=untrusted)
        return bool(await self._keep([entry], scope_of(actor)))

    async def add(
        self,
        texts: Iterable[str],
        actor: Actor = THE_OWNER,
        when: datetime | None = None,
        source: str = "",
    ) -> int:
        """Notes in bulk, but for those that are known or were forgotten. Gives how many."""
        scope, when = scope_of(actor), when or self._raven.clock.now()
        wanted = await in_thread(self._wanted, texts, scope)
        return await self._keep([Entry(text, when, source) for text in wanted], scope)

    async def add_to_profile(
        self,
        facts: Iterable[str],
        section: str = "Notes",
        actor: Actor = THE_OWNER,
        source: str = "",
    ) -> int:
        """Gives how many were new. Each gets a comment that names the `source`."""
        if self.is_rehearsing:
            return 0
        scope = scope_of(actor)
        async with self.writing(scope):
            before, texts = len(self.facts(scope)), self._wanted(facts, scope)
            await in_thread(
                markdown.change,
                self.layout.profile(scope),
                lambda content: profile.with_facts(content, texts, section, source=source),
            )
            return len(self.facts(scope)) - before

    async def queue(self, session_name: str, actor: Actor = THE_OWNER) -> None:
        """Has a stored session annotated later. A second call takes only its newer messages."""
        if self.is_rehearsing:
            return
        messages = (await self._raven.service(SESSIONS).read(session_name)).messages
        async with self.writing(scope_of(actor)):
            for message in messages[self.backlog.taken_from(session_name) :]:
                if message.role == "user" and not message.untrusted:
                    self.hear(message.text, session_name, actor, None)
            self.backlog.mark_taken(session_name, len(messages))

    def hear(
        self,
        text: str,
        session: str,
        actor: Actor,
        when: datetime | None,
        noted: Iterable[str] = (),
    ) -> None:
        if not text.strip():
            return
        scope, date = scope_of(actor), when.isoformat() if when else None
        keys = [key_of(self.clean(each), scope) for each in noted]
        typed, pasted = authorship.parts(text, actor)
        for part, is_pasted in ((typed, False), (pasted, True)):
            if kept := shorten(self.clean(part), MAX_QUEUED):
                self.backlog.put(Said(kept, actor.person, date, is_pasted, keys), scope, session)
        if when:
            self.last_heard[digest(session)] = when

    async def profile(self, actor: Actor = THE_OWNER) -> str:
        """What may be shown in that actor's chat."""
        return profile.render(self.facts(scope_of(actor)))

    def facts(self, scope: str) -> list[Fact]:
        return profile.facts(markdown.read(self.layout.profile(scope)))

    async def search(
        self, query: str, actor: Actor, limit: int = 10, *, strict: bool = False
    ) -> list[Entry]:
        """Notes and facts of the profile, best first."""
        scope = scope_of(actor)
        found = await self.notes(query, scope, limit, strict=strict)
        noted = {plain(each.text) for each in found}
        matching = profile.matching(self.facts(scope), query, limit, strict=strict)
        if facts := [each.text for each in matching if plain(each.text) not in noted]:
            # The backend's order stands, and a fact goes where its words would put it.
            texts = {text: text for text in [*facts, *(each.text for each in found)]}
            places = {text: at for at, (text, _) in enumerate(rank(query, texts, len(texts)))}
            for text in sorted(facts, key=lambda each: places.get(each, limit)):
                found.insert(places.get(text, limit), Entry(text, source=PROFILE, scope=scope))
        return found[:limit]

    async def notes(self, query: str, scope: str, limit: int, *, strict: bool) -> list[Entry]:
        return (
            [] if self.is_rehearsing else await self.backend.recall(query, [scope], limit, strict)
        )

    async def forget(self, text: str, actor: Actor) -> Forgetting:
        """Removes the note in these very words, or else the one sentence that has them all."""
        scope, text = scope_of(actor), self.clean(text)
        if self.is_rehearsing:
            return Forgetting()
        async with self.writing(scope):
            if terms(text):
                filed = await self.episodes.recall(text, [scope], 50, True)
            else:
                filed = await in_thread(self.episodes.all, scope)  # No search finds such a note.
            # The file may still hold notes from before another backend was turned on.
            is_ours = self.backend is self.episodes
            provided = [] if is_ours else await self.notes(text, scope, 50, strict=True)
            notes = [*provided, *filed]
            facts = [Entry(each.text, source=PROFILE, scope=scope) for each in self.facts(scope)]
            meant = _meant(text, [*notes, *facts])
            removed = [each for each in (*notes, *facts) if plain(each.text) == meant]
            texts = [each.text for each in removed]
            if removed:
                self._bury(texts, scope)
                for backend, held in ((self.episodes, filed), (self.backend, provided)):
                    if gone := [each for each in held if each in removed]:
                        await backend.forget(gone)
                path = self.layout.profile(scope)
                markdown.change(path, lambda content: profile.without_facts(content, texts))
            similar = await self.search(texts[0] if texts else text, actor, 10, strict=True)
            if similar and not removed:
                return Forgetting(similar=similar)
            keys = {key_of(each, scope) for each in texts}
            cut = self.backlog.strike(scope, keys, lambda said: _tells(said, text, texts))
            return Forgetting(removed[:1], similar, cut)

    @asynccontextmanager
    async def writing(self, scope: str) -> AsyncIterator[None]:
        """Holds the scope's profile and backlog, with no answer left half applied."""
        async with self.layout.locked(scope):
            await self._apply(scope)
            yield

    async def learn(self, lessons: Lessons, scope: str) -> None:
        """Call it while `writing`."""
        write_private(self._journal(scope), lessons.model_dump_json().encode())
        await self._apply(scope)

    async def _apply(self, scope: str) -> None:
        """Every step can be done twice."""
        try:
            answer = Lessons.model_validate_json(self._journal(scope).read_bytes())
        except (FileNotFoundError, ValidationError):
            return
        wanted = self._wanted((each.entry.text for each in answer.lessons), scope)
        lessons = [each for each in answer.lessons if each.entry.text in wanted]
        # A fact that leaves the profile stays among the notes.
        outdated = [Entry(each.replaces) for each in lessons if each.replaces]
        await self._keep([*outdated, *(each.entry for each in lessons)], scope)

        def refresh(content: str) -> str:
            content = profile.without_facts(content, [e.text for e in outdated], only_ours=True)
            for each in lessons:
                if each.section:
                    content = profile.with_facts(
                        content, [each.entry.text], each.section, ours=True
                    )
            return content

        markdown.change(self.layout.profile(scope), refresh)
        for ticket in answer.tickets:
            self.backlog.drop(ticket)
        self._journal(scope).unlink()

    async def _keep(self, entries: Sequence[Entry], scope: str) -> int:
        entries = [each for each in entries if each.text]
        if self.is_rehearsing or not entries:
            return 0
        return await self.backend.remember(entries, scope)

    def _wanted(self, texts: Iterable[str], scope: str) -> list[str]:
        buried = set(markdown.read(self._graves(scope)).split())
        cleaned = map(self.clean, [texts] if isinstance(texts, str) else texts)
        return [each for each in cleaned if not buried or digest(plain(each)) not in buried]

    def _bury(self, texts: Iterable[str], scope: str) -> None:
        markdown.append(self._graves(scope), "".join({f"{digest(plain(e))}\n" for e in texts}))

    def _graves(self, scope: str) -> Path:
        return self.layout.folder(scope) / "forgotten.txt"

    def _journal(self, scope: str) -> Path:
        return self.layout.folder(scope) / "annotation.json"


def _meant(text: str, entries: list[Entry]) -> str | None:
    known = {plain(each.text): each.text for each in entries}
    if plain(text) in known:
        return plain(text)
    words = set(terms(text))
    fitting = [key for key, each in known.items() if words and words <= set(terms(each))]
    # A longer note may hold other facts too.
    if len(fitting) == 1 and len(sentences(known[fitting[0]].strip())) == 1:
        return fitting[0]
    return None


def _tells(sentence: str, asked: str, removed: list[str]) -> bool:
    """Whether it has all the words that were asked for, or most of a removed note's."""
    words, wanted = set(terms(sentence)), set(terms(asked))
    notes = (set(terms(each)) for each in removed)
    return bool(wanted and wanted <= words) or any(2 * len(n & words) > len(n) for n in notes)


MEMORY = Service[Memory]("memory")
