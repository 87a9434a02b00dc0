"""Stores vectors, and finds the nearest.

Each vector has a sketch of one bit for each dimension: which side of the centre it lies on. A
search scans only the sketches, a 32nd of the size, and reads the vectors of the nearest.
"""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from sqlite3 import Connection

import numpy as np
from numpy.typing import NDArray

from raven_search.database import BLOCK, SETTLED
from raven_search.embedder import Vectors


def blend(main: "Vectors | float", side: "Vectors | float" = 0.0) -> Vectors:
    """Of unit length, or zeros. The side counts for half."""
    vector = np.asarray(main + side / 2, np.float32)
    length = np.linalg.norm(vector)
    return vector / length if 0 < length < np.inf else np.zeros_like(vector)


def space_of(name: str, vector: Vectors) -> str:
    """Only vectors of one space can be compared."""
    return f"{name} {len(vector)}"


def is_ready(db: Connection, space: str) -> bool:
    return _space(db) == space and not backlog(db, 1) and not _outdated(db)


def backlog(db: Connection, limit: int) -> list[tuple[int, str, str]]:
    query = "select id, text, title from documents where vector is null order by id desc limit ?"
    return db.execute(query, [limit]).fetchall()


def prepare(db: Connection, space: str) -> None:
    _enter(db, space)
    _sketch(db)


def store(
    db: Connection,
    pairs: Mapping[int, tuple[str, str]],
    made: Mapping[str, Vectors],
    name: str,
    may_take_over: bool,
) -> bool:
    """`pairs` has the text and title of each document, and `made` the vector of each of those."""
    if made:
        space = space_of(name, next(iter(made.values())))
        if not may_take_over and _space(db) not in (space, None):
            return False
        _enter(db, space)
    for number, (text, title) in pairs.items():
        # With a vector of its own, a short title is not drowned by the text.
        vector = blend(made.get(text, 0.0), made.get(title, 0.0))
        packed = vector.astype("<f2").tobytes() if vector.any() else b""
        db.execute("update documents set vector = ? where id = ?", [packed, number])
    _sketch(db)
    return True


class Sketches:
    """Those of the whole index, read again only when the file has changed."""

    def __init__(self) -> None:
        self._version: object = None
        self._table = np.empty((0, 0), "<u8")

    def nearest(
        self, db: Connection, vector: Vectors, scopes: Sequence[str] | None, limit: int
    ) -> list[int]:
        (centre,) = db.execute("select centre from state").fetchone()
        if centre is None:
            return []
        (wanted,) = _bits(vector[None], centre)
        version = db, db.total_changes, db.execute("pragma data_version").fetchone()
        if version != self._version:
            blocks = db.execute("select content from sketches where content is not null")
            rows = np.frombuffer(b"".join(content for (content,) in blocks), "<u8")
            self._table = rows.reshape(-1, 2 + len(wanted)).T.copy()
            self._version = version
        numbers, marks, *columns = self._table
        distances = np.zeros(len(numbers), np.int32)
        for column, bits in zip(columns, wanted, strict=True):
            distances += np.bitwise_count(column ^ bits)
        if scopes is not None:
            inside = np.isin(marks, np.array([_mark(scope) for scope in scopes], "<u8"))
            numbers, distances = numbers[inside], distances[inside]
        if len(numbers) > limit:
            numbers = numbers[np.argpartition(distances, limit)[:limit]]
        return [int(number) for number in numbers.tolist()]


@dataclass(frozen=True)
class Meaning:
    """The vector of a query."""

    vector: Vectors
    space: str
    baseline: float
    sketches: Sketches

    def fits(self, db: Connection) -> bool:
        return _space(db) == self.space

    def nearest(self, db: Connection, scopes: Sequence[str] | None, limit: int) -> list[int]:
        return self.sketches.nearest(db, self.vector, scopes, limit)

    def similarities(self, packed: Sequence[bytes]) -> list[float]:
        """From 0, for texts as far apart as unrelated ones usually are, to 1."""
        # Unlike `@`, einsum wakes no pool of threads for so little work.
        cosines = np.einsum("ij,j->i", _unpacked(packed), self.vector) if packed else np.empty(0)
        return list(map(float, np.maximum((cosines - self.baseline) / (1 - self.baseline), 0)))


def _space(db: Connection) -> str | None:
    space: str | None = db.execute("select embedder from state").fetchone()[0]
    return space


def _enter(db: Connection, space: str) -> None:
    if _space(db) != space:
        db.execute("update documents set vector = null where vector is not null")
        db.execute("delete from sketches")
        db.execute("update state set embedder = ?, centre = null, centred_on = 0", [space])


def _outdated(db: Connection) -> list[int]:
    return [block for (block,) in db.execute("select block from sketches where content is null")]


def _sketch(db: Connection) -> None:
    if not _outdated(db):
        return
    centre = _centre(db)
    query = "select id, scope, vector from documents where id >= ? and id < ? and vector > x''"
    for block in _outdated(db):
        if not (rows := db.execute(query, [block * BLOCK, (block + 1) * BLOCK]).fetchall()):
            db.execute("delete from sketches where block = ?", [block])
            continue
        labels = np.array([(number, _mark(scope)) for number, scope, _ in rows], "<u8")
        content = np.hstack([labels, _bits(_unpacked([row[2] for row in rows]), centre)])
        db.execute("update sketches set content = ? where block = ?", [content.tobytes(), block])


def _centre(db: Connection) -> bytes:
    """Some models put all texts in one narrow cone, where bits taken around 0 would all agree."""
    centre, centred_on = db.execute("select centre, centred_on from state").fetchone()
    if centred_on < SETTLED:
        query = "select vector from documents where vector > x'' order by id desc limit ?"
        sample = [vector for (vector,) in db.execute(query, [SETTLED])]
        if len(sample) >= min(2 * centred_on + 1, SETTLED):
            centre = _unpacked(sample).mean(axis=0).astype("<f4").tobytes()
            db.execute("update state set centre = ?, centred_on = ?", [centre, len(sample)])
            db.execute("update sketches set content = null")
    return bytes(centre or b"")  # Without vectors there is none, and none is needed.


def _unpacked(packed: Sequence[bytes]) -> Vectors:
    return np.frombuffer(b"".join(packed), "<f2").reshape(len(packed), -1).astype(np.float32)


def _bits(vectors: Vectors, centre: bytes) -> NDArray[np.uint64]:
    sides = np.packbits(vectors > np.frombuffer(centre, "<f4"), axis=1)
    return np.pad(sides, [(0, 0), (0, -sides.shape[1] % 8)]).view("<u8")


def _mark(scope: str) -> int:
    """A clash only costs candidates, since each is checked against its real scope."""
    return zlib.crc32(scope.encode())
