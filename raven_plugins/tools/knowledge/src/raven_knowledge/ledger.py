"""What the index knows of each file. It lives in the stamps, so it changes with the passages."""

import json
import os
from collections.abc import Collection, Sequence
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from raven_search import Document, Index

# Raise it with any change to how a file becomes passages.
FORMAT = 1
# Each removal rewrites the index's words, so past a few files all go in one.
MAX_SINGLE_REMOVALS = 4


class Entry(NamedTuple):
    source: str = ""
    signature: str = ""
    digest: str = ""
    passages: int = 0
    problem: str = ""
    format: int = FORMAT


class Ledger:
    def __init__(self, index: Index) -> None:
        self._index = index
        self.entries: dict[str, Entry] = {}

    async def load(self) -> None:
        stamps = await self._index.stamps()
        rows = json.loads(f"[{','.join(stamps.values())}]")
        self.entries = {
            path_of(name): Entry(*row) if row[-1] == FORMAT else Entry()
            for name, row in zip(stamps, rows, strict=True)
        }

    async def put(self, path: str, entry: Entry, documents: Sequence[Document] = ()) -> None:
        entry = entry._replace(passages=len(documents))
        await self._index.replace(name_of(path), documents, json.dumps(entry))
        self.entries[path] = entry

    async def drop(self, paths: Collection[str]) -> None:
        await self.empty(paths)
        for path in paths:
            await self._index.remove_source(name_of(path))
            del self.entries[path]

    async def empty(self, paths: Collection[str]) -> None:
        """Prepares for replacing or dropping many files."""
        counts = {p: n for p in paths if (n := self.entries.get(p, Entry()).passages)}
        if len(counts) <= MAX_SINGLE_REMOVALS:
            return
        # The stamps go first, so that after an interruption none claims passages that are gone.
        blanks = [Document(key_of(path, 0), "", name_of(path)) for path in counts]
        await self._index.add(blanks, json.dumps(Entry()))
        await self._index.remove(key_of(p, n) for p, count in counts.items() for n in range(count))
        self.entries |= dict.fromkeys(counts, Entry())


def name_of(path: str) -> str:
    """A file's name need not be valid text."""
    return quote(os.fsencode(path))


def path_of(name: str) -> str:
    return os.fsdecode(unquote_to_bytes(name)) if "%" in name else name


def key_of(path: str, number: int) -> str:
    return f"{name_of(path)}#{number}"
