"""Memory's backend: a note is safe here first, and the server finds it by its meaning."""

import asyncio
from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import TYPE_CHECKING

from raven_everos.notebook import MOST_TRIES, Notebook
from raven_everos.server import Server
from raven_kernel import REDACTOR, REHEARSAL, Json, Notice, Raven, RavenError, Turn, tr
from raven_memory import Entry
from raven_search import Document, Index

if TYPE_CHECKING:
    from raven_everos import Settings

BATCH = 10
QUERY_CHARACTERS = 2000
REST_SECONDS = 60
CHECK_SECONDS = 60
RESEND_SECONDS = 3600
STUCK_SECONDS = 7 * 86_400


class EverOS:
    def __init__(self, raven: Raven, settings: "Settings") -> None:
        self._raven, self._settings = raven, settings
        self.server = Server(settings.url)
        self.notebook = Notebook(raven.home / "user_memory" / "everos.sqlite")
        self._index = Index(raven.home / "cache" / "everos" / "index.sqlite")

    async def aclose(self) -> None:
        await self.server.close()
        await self._index.close()

    async def remember(self, notes: Sequence[Entry], scope: str) -> int:
        if not notes or self._raven.find(REHEARSAL):
            return 0
        return await self.notebook.add(notes, scope)

    async def recall(
        self, query: str, scopes: Sequence[str], limit: int, strict: bool
    ) -> list[Entry]:
        if not (query.strip() and limit > 0 and self._has_notes()):
            return []
        rankings = await asyncio.gather(
            self._search_there(query, scopes, limit, strict),
            self._search_here(query, scopes, limit, strict),
        )
        keys = dict.fromkeys(filter(None, chain(*zip_longest(*rankings))))
        # The server only ranks. A note's words, its scope and whether it still exists are ours.
        known = await self.notebook.get(keys)
        return [known[key] for key in keys if key in known and known[key].scope in scopes][:limit]

    async def forget(self, notes: Sequence[Entry]) -> None:
        if not self._has_notes():
            return
        keys = [note.key for note in notes]
        await self._index.remove(keys)
        if copies := await self.notebook.remove(keys):
            app, _ = await self.notebook.server()
            text = tr(
                "Raven has forgotten it and will not recall it again. But EverOS has no way to "
                "delete a memory, so the server at {server} keeps a copy: session {sessions}.",
                server=self.server.name,
                sessions=", ".join(f"{app}/{note.scope}/{note.key}" for note in copies),
            )
            # Not an error, or memory would leave the fact in the profile.
            await self._raven.emit(Notice(text))

    async def send(self, turn: Turn) -> bool:
        """Upkeep's job. A note waits until the server is seen to have an episode of it."""
        if not (self._has_notes() and (due := await self.notebook.due(self._now(), BATCH))):
            return False
        app, _ = await self.notebook.server()
        # Also shows that the server is there, before any note counts as sent.
        indexed: set[str] = set()
        for scope in {note.scope for note, _, _ in due}:
            keys = [note.key for note, _, _ in due if note.scope == scope]
            indexed |= await self.server.indexed(app, scope, keys)
        for note, tries, sent_at in due:
            again_at = sent_at + (RESEND_SECONDS if tries < MOST_TRIES else STUCK_SECONDS)
            if note.key in indexed:
                await self.notebook.mark(note.key, indexed=True)
            elif tries and self._now() < again_at:
                await self.notebook.mark(note.key, due_at=again_at)
            else:
                await self._send(app, note, tries)
        return len(due) == BATCH

    async def _send(self, app: str, note: Entry, tries: int) -> None:
        now = self._now()
        # Marked first, so that `forget` never overlooks a copy.
        if await self.notebook.mark(note.key, sent_at=now):
            seconds = note.when.timestamp() if note.when else now
            await self.server.add(app, note, max(int(seconds * 1000), 1))
            # The server finishes a flush even if we leave, so it is not paid for twice.
            await self.notebook.mark(note.key, tries=tries + 1, due_at=now + CHECK_SECONDS)
            await self.server.flush(app, note)

    async def _search_there(
        self, text: str, scopes: Sequence[str], limit: int, strict: bool
    ) -> list[str]:
        settings = self._settings
        app, silent_at = await self.notebook.server()
        # Keyword scores have no scale, so none says that a hit is worth showing unasked.
        if 0 <= self._now() - silent_at < REST_SECONDS or (strict and settings.method == "keyword"):
            return []
        redactor = self._raven.find(REDACTOR)
        text = (redactor.mask(text) if redactor else text).strip()[:QUERY_CHARACTERS]
        query: Json = {"query": text, "method": settings.method}
        query |= {"min_score": settings.min_score} if strict else {}
        # Twice as many, since some may have been forgotten.
        searches = (
            self.server.search(app, scope, query, 2 * limit, settings.wait_seconds)
            for scope in scopes
        )
        scores: dict[str, float] = {}
        for found in await asyncio.gather(*searches, return_exceptions=True):
            if isinstance(found, RavenError):
                await self.notebook.mark_silent(self._now())
            elif isinstance(found, BaseException):
                raise found
            else:
                scores |= found
        return sorted(scores, key=lambda key: -scores[key])

    async def _search_here(
        self, query: str, scopes: Sequence[str], limit: int, strict: bool
    ) -> list[str]:
        seen, _, key = (await self._index.stamps()).get("notes", "0 ").partition(" ")
        # The last note that the index took is gone: forgotten, or lost to a restored backup.
        anew = not (key and await self.notebook.get([key]))
        if fresh := await self.notebook.after(0 if anew else int(seen)):
            documents = [Document(e.key, e.text, "notes", e.scope) for e in fresh.values()]
            stamp = f"{max(fresh)} {documents[-1].key}"
            if anew:
                await self._index.replace("notes", documents, stamp)
            else:
                await self._index.add(documents, stamp)
        return [hit.key for hit in await self._index.search(query, limit, scopes, strict=strict)]

    def _has_notes(self) -> bool:
        return not self._raven.find(REHEARSAL) and self.notebook.file.exists()

    def _now(self) -> float:
        return self._raven.clock.now().timestamp()
