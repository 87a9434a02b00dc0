"""Changes to the documents of an index."""

import json
from collections.abc import Iterable, Sequence
from sqlite3 import Connection

from raven_kernel import well_formed
from raven_search.documents import Document
from raven_search.keywords import stems_of


class Change:
    """Lives for one transaction, and ends with `finish`."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._removed: dict[int, str] = {}
        # A text that only gets another key keeps its vector.
        self._spare_vectors: dict[tuple[str, str], bytes] = {}
        self._new: dict[str, tuple[str, str, str, str, int, str, str]] = {}

    @property
    def has_added(self) -> bool:
        return bool(self._new)

    def add(self, documents: Sequence[Document]) -> None:
        ends: dict[str, int] = {}
        for document in _last_of_each_key(documents):
            source = well_formed(document.source)
            if source not in ends:
                query = "select coalesce(max(position), -1) from documents where source = ?"
                (ends[source],) = self._db.execute(query, [source]).fetchone()
            query = "select position from documents where key = ? and source = ?"
            known = self._db.execute(query, [well_formed(document.key), source]).fetchone()
            ends[source] += not known
            self._put(document, source, known[0] if known else ends[source])

    def replace(self, source: str, documents: Sequence[Document]) -> None:
        source = well_formed(source)
        held = self._db.execute("select key from documents where source = ?", [source])
        self.remove({key for (key,) in held} - {well_formed(each.key) for each in documents})
        for position, document in enumerate(_last_of_each_key(documents)):
            self._put(document, source, position)

    def remove(self, keys: Iterable[str]) -> None:
        query = "select id, stems, title, text, vector from documents where key = ?"
        for key in keys:
            if row := self._db.execute(query, [well_formed(key)]).fetchone():
                number, stems, title, text, vector = row
                self._db.execute("delete from documents where id = ?", [number])
                self._removed[number] = stems
                if vector:
                    self._spare_vectors[title, text] = vector

    def stamp(self, source: str, stamp: str | None) -> None:
        self._db.execute("delete from stamps where source = ?", [well_formed(source)])
        if stamp is not None:
            row = [well_formed(source), well_formed(stamp)]
            self._db.execute("insert into stamps values (?, ?)", row)

    def finish(self) -> None:
        if self._new:
            self._insert()
        if self._removed:
            # FTS5 writes out a segment whenever ids go down or another statement comes between.
            self._db.executemany(
                "insert into words (words, rowid, stems) values ('delete', ?, ?)",
                sorted(self._removed.items()),
            )
            # Until its segments are merged, FTS5 only marks the words of a text as deleted.
            self._db.execute("insert into words (words) values ('optimize')")

    def _put(self, document: Document, source: str, position: int) -> None:
        key, scope = well_formed(document.key), well_formed(document.scope)
        content = well_formed(document.title), well_formed(document.text)
        details = source, position, scope, json.dumps(document.data)
        held = self._db.execute(
            "select title, text, source, position, scope, data from documents where key = ?", [key]
        ).fetchone()
        if not held or held[:2] != content:
            self.remove([key] if held else [])
            self._new[key] = (*content, key, *details)
        elif held[2:] != details:
            self._db.execute(
                "update documents set source = ?, position = ?, scope = ?, data = ? where key = ?",
                [*details, key],
            )

    def _insert(self) -> None:
        (last,) = self._db.execute("select coalesce(max(id), 0) from documents").fetchone()
        self._db.executemany(
            "insert into documents (stems, title, text, key, source, position, scope, data) "
            "values (?, ?, ?, ?, ?, ?, ?, ?)",
            ((stems_of(row[1], row[0]), *row) for row in self._new.values()),
        )
        self._db.execute(
            "insert into words (rowid, stems) select id, stems from documents where id > ?", [last]
        )
        self._db.executemany(
            "update documents set vector = ? where key = ?",
            (
                (spare, key)
                for key, row in self._new.items()
                if (spare := self._spare_vectors.get(row[:2]))
            ),
        )


def _last_of_each_key(documents: Sequence[Document]) -> Iterable[Document]:
    return {well_formed(document.key): document for document in documents}.values()
