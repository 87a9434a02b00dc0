"""The default backend: a scope's notes in `episodes.md`, with an index that follows the file."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from raven_kernel import in_thread
from raven_memory import markdown
from raven_memory.backend import Entry
from raven_memory.scopes import Layout, digest
from raven_search import Document, Embedder, Index

UNTRUSTED = "untrusted"
SOURCE = "from "
# Up to this many new notes are looked up in the index. For more, reading the file is quicker.
FEW = 20


def key_of(text: str, scope: str) -> str:
    return digest(scope, *text.split())


class Episodes:
    def __init__(self, layout: Layout, embedder: Embedder | None) -> None:
        self._layout, self._path = layout, layout.cache / "index.db"
        self._index = Index(self._path, embedder, neighbours=True)
        # Looking for a twin needs no vector, and so never waits for a model.
        self._words = Index(self._path)

    async def close(self) -> None:
        await self._index.close()
        await self._words.close()

    async def remember(self, notes: Sequence[Entry], scope: str) -> int:
        path = self._layout.episodes(scope)
        keyed: dict[str, Entry] = {}
        for note in notes:
            keyed.setdefault(key_of(note.text, scope), note)
        async with self._layout.locked(f"{scope}.notes"):
            stamp = await self._follow(scope)
            known = await self._known(notes, scope)
            if not (new := [note for key, note in keyed.items() if key not in known]):
                return 0

            def write() -> tuple[list[Document], str]:
                labelled = (markdown.escaped(f"[{_label(each)}] {each.text}") for each in new)
                lines = "".join(map(markdown.item, labelled))
                is_current = markdown.stamp(path) == stamp
                markdown.append(path, lines)
                return _documents(lines, scope), markdown.stamp(path) if is_current else "stale"

            await self._index.add(*await in_thread(write))
        return len(new)

    async def recall(
        self, query: str, scopes: Sequence[str], limit: int, strict: bool
    ) -> list[Entry]:
        stamps = {scope: markdown.stamp(self._layout.episodes(scope)) for scope in scopes}
        if not (any(stamps.values()) or self._path.exists()):
            return []
        indexed = await self._index.stamps()
        for scope in (scope for scope in scopes if indexed.get(scope, "") != stamps[scope]):
            async with self._layout.locked(f"{scope}.notes"):
                await self._follow(scope)
        hits = await self._index.search(query, limit, scopes, strict=strict)
        return [_entry(hit.data["label"], hit.text, hit.scope) for hit in hits]

    async def forget(self, notes: Sequence[Entry]) -> None:
        for scope in {note.scope for note in notes}:
            async with self._layout.locked(f"{scope}.notes"):
                await in_thread(self._cut, {note.key for note in notes}, scope)
                await self._follow(scope)

    def all(self, scope: str) -> list[Entry]:
        content = markdown.read(self._layout.episodes(scope))
        return [_entry(label, text, scope) for _, label, text in _parse(content)]

    def _cut(self, keys: set[str], scope: str) -> None:
        def edit(content: str) -> str:
            gone = [block for block, _, text in _parse(content) if key_of(text, scope) in keys]
            return markdown.without(content, gone)

        markdown.change(self._layout.episodes(scope), edit)

    async def _follow(self, scope: str) -> str:
        """Brings the index up to the file, and gives the file's stamp."""
        path = self._layout.episodes(scope)
        if (stamp := markdown.stamp(path)) != (await self._index.stamps()).get(scope, ""):
            documents = await in_thread(lambda: _documents(markdown.read(path), scope))
            await self._index.replace(scope, documents, stamp)
        return stamp

    async def _known(self, notes: Sequence[Entry], scope: str) -> set[str]:
        if len(notes) > FEW:
            return {each.key for each in await in_thread(self.all, scope)}
        return {hit.key for note in notes for hit in await self._words.search(note.text, 20, scope)}


def _label(note: Entry) -> str:
    source = " ".join(re.sub(r"[\[\]|]", " ", note.source).split())
    when = f"{note.when.date()} {note.when:%H:%M}" if note.when else "undated"
    return " | ".join(filter(None, [when, UNTRUSTED * note.untrusted, source and SOURCE + source]))


def _parse(content: str) -> Iterator[tuple[markdown.Block, str, str]]:
    """Each note's place, label and text."""
    dated = re.compile(markdown.DATED)
    for block in markdown.blocks(content):
        label, text = "", markdown.unescaped(markdown.without_comments(block.text)).lstrip()
        if found := dated.match(text):
            label, text = found[0][1:-1], text[found.end() :].lstrip()
        if text.strip() and not block.level:
            yield block, label, text


def _documents(content: str, scope: str) -> list[Document]:
    return [
        Document(key_of(text, scope), text, scope, scope, data={"label": label})
        for _, label, text in _parse(content)
    ]


def _entry(label: str, text: str, scope: str) -> Entry:
    date, *marks = (part.strip() for part in label.split("|"))
    source = next((mark.removeprefix(SOURCE) for mark in marks if mark.startswith(SOURCE)), "")
    entry = Entry(text, None, source, UNTRUSTED in marks, scope, key_of(text, scope))
    with suppress(ValueError):
        return replace(entry, when=datetime.fromisoformat(date))
    return entry
