"""What the index knows of each file. It lives in the stamps, so it changes with the passages."""

import json
import os
from collections.abc import Collection, Sequence
from itertools import chain
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from raven_search import Document, Index

# Raise it with any change to how a file becomes passages.
FORMAT = 1
# Each removal rewrites the index's words, so past a few files all go in one.
MAX_SINGLE_REMOVALS = 4
BATCH = "@"
BATCH_PASSAGES = 500


class Entry(NamedTuple):
    source: str = ""
    signature: str = ""
    digest: str = ""
    passages: int = 0
    problem: str = ""
    format: int = FORMAT


class Ledger:
    """A file's stamp is its entry, or the name of a batch whose stamp holds that.

    One transaction can set only one stamp, and one for each small file would double the time.
    """

    def __init__(self, index: Index) -> None:
        self._index = index
        self.entries: dict[str, Entry] = {}
        self._waiting: dict[str, Sequence[Document]] = {}
        self._spent: set[str] = set()

    async def load(self) -> None:
        stamps = await self._index.stamps()
        batches = {name: json.loads(stamps[name]) for name in stamps if name.startswith(BATCH)}
        self._spent = batches.keys() - stamps.values()
        self.entries = {}
        for name in stamps.keys() - batches.keys():
            stamp = stamps[name]
            row = batches.get(stamp, {}).get(name) if stamp.startswith(BATCH) else json.loads(stamp)
            self.entries[path_of(name)] = Entry(*row) if row and row[-1] == FORMAT else Entry()

    async def put(self, path: str, entry: Entry, documents: Sequence[Document] = ()) -> None:
        """A new file may wait for `flush`."""
        had_passages = self.entries.get(path, Entry()).passages
        self.entries[path] = entry = entry._replace(passages=len(documents))
        if had_passages or not documents:
            await self._index.replace(name_of(path), documents, json.dumps(entry))
            return
        self._waiting[path] = documents
        if sum(map(len, self._waiting.values())) >= BATCH_PASSAGES:
            await self.flush()

    async def flush(self) -> None:
        waiting, self._waiting = self._waiting, {}
        if waiting:
            batch = BATCH + os.urandom(8).hex()
            rows = {name_of(path): self.entries[path] for path in waiting}
            await self._index.replace(batch, [], json.dumps(rows))
            await self._index.add(chain.from_iterable(waiting.values()), batch)

    async def tidy(self) -> None:
        """Erases the batches whose files are all gone or changed."""
        await self.load()
        for batch in self._spent:
            await self._index.remove_source(batch)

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
