"""What the index knows of each file. It lives in the stamps, so it changes with the passages."""

import json
import os
from collections.abc import Collection, Sequence
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from raven_search import Document, Index

# Raise it with any change to how a file becomes passages.
FORMAT = 2
# Each removal rewrites the index's words, so past a few files all go in one.
MAX_SINGLE_REMOVALS = 4
BATCH_PASSAGES = 500


class Entry(NamedTuple):
    source: str = ""
    signature: str = ""
    digest: str = ""
    passages: int = 0
    problem: str = ""
    format: int = FORMAT


class Ledger:
    """A file's stamp is its entry."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self.entries: dict[str, Entry] = {}
        self._waiting: dict[str, tuple[Sequence[Document], str]] = {}

    async def load(self) -> None:
        self.entries = {}
        for name, stamp in (await self._index.stamps()).items():
            is_current = stamp.endswith(f" {FORMAT}]")
            self.entries[path_of(name)] = Entry(*json.loads(stamp)) if is_current else Entry()

    async def put(self, path: str, entry: Entry, documents: Sequence[Document] = ()) -> None:
        """It may wait for `flush`: a transaction for each small file would double the time."""
        self.entries[path] = entry = entry._replace(passages=len(documents))
        self._waiting[name_of(path)] = documents, json.dumps(entry)
        if sum(len(each) or 1 for each, _ in self._waiting.values()) >= BATCH_PASSAGES:
            await self.flush()

    async def flush(self) -> None:
        waiting, self._waiting = self._waiting, {}
        if waiting:
            await self._index.replace_sources(waiting)

    async def drop(self, paths: Collection[str]) -> None:
        if paths:
            await self._index.remove_sources(map(name_of, paths))
        for path in paths:
            del self.entries[path]

    async def make_way_for(self, paths: Collection[str]) -> None:
        held = [path for path in paths if self.entries.get(path, Entry()).passages]
        if len(held) > MAX_SINGLE_REMOVALS:
            await self.drop(held)


def name_of(path: str) -> str:
    """A file's name need not be valid text."""
    return quote(os.fsencode(path))


def path_of(name: str) -> str:
    return os.fsdecode(unquote_to_bytes(name)) if "%" in name else name


def key_of(path: str, number: int) -> str:
    return f"{name_of(path)}#{number}"
