"""One search: gathers candidates, scores them by words and meaning, and applies the floor."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from sqlite3 import Connection, DatabaseError
from typing import TYPE_CHECKING

from raven_search.documents import Hit
from raven_search.matching import all_of, matches, weigh
from raven_search.words import asked, may_be_name

if TYPE_CHECKING:
    from raven_search.vectors import Meaning

# Candidates beyond the limit, from each side.
BY_WORDS = 100
BY_MEANING = 300
WORDS_WEIGHT = 0.45
# What a document gains of the score of the best one or two places away.
NEIGHBOUR_SHARES = (0.6, 0.5)
# The similarity that a document without a word of the query needs: when it is the best there
# is, when something else is relevant, and when the search is strict or the query is a name.
FLOOR = 0.2
LOW_FLOOR = 0.1
HIGH_FLOOR = 0.45

_BESIDE = """
    select other.id from documents this join documents other using (scope, source)
    where this.id = ? and other.position {} this.position order by other.position {} limit ?"""
_SIDES = (_BESIDE.format("<", "desc"), _BESIDE.format(">", "asc"))


@dataclass(slots=True)
class Candidate:
    number: int
    stems: str
    words: float
    similarity: float | None


@dataclass(frozen=True)
class Search:
    query: str
    meaning: "Meaning | None"
    limit: int
    scopes: list[str] | None
    strict: bool
    neighbours: bool

    def run(self, db: Connection) -> list[Hit]:
        try:
            return [_hit(db, number, score) for number, score in _Ranking(self, db).best()]
        except (ValueError, TypeError) as error:
            raise DatabaseError(f"a stored value is damaged: {error}") from error


class _Ranking:
    def __init__(self, search: Search, db: Connection) -> None:
        self._search, self._db = search, db
        self._meaning = search.meaning if search.meaning and search.meaning.fits(db) else None
        self._keywords, frequency = weigh(db, asked(search.query))
        self._candidates: dict[int, Candidate] = {}
        self._consider(self._gather({term: frequency[term] for term in self._keywords.terms}))
        found = self._candidates.values()
        self._most_words = max((each.words for each in found), default=0)
        self._most_similar = max((each.similarity or 0 for each in found), default=0)

    def best(self) -> list[tuple[int, float]]:
        scores = {each.number: self._score(each) for each in self._relevant()}
        if self._search.neighbours:
            scores = self._with_neighbours(scores)
        return _best(scores, self._search.limit)

    def _gather(self, frequency: dict[str, int]) -> set[int]:
        scopes, limit = self._search.scopes, min(self._search.limit, 2**31)
        if numbers := all_of(self._db, scopes, BY_WORDS + limit):
            return numbers
        numbers = matches(self._db, frequency, scopes, BY_WORDS + limit)
        if self._meaning:
            numbers.update(self._meaning.nearest(self._db, scopes, BY_MEANING + limit))
        return numbers

    def _consider(self, numbers: Iterable[int]) -> None:
        query = """select id, scope, stems, vector from documents
            where id in (select value from json_each(?))"""
        new = [number for number in numbers if number not in self._candidates]
        scopes, vectors = self._search.scopes, {}
        for number, scope, stems, vector in self._db.execute(query, [json.dumps(new)]):
            if scopes is None or scope in scopes:
                candidate = Candidate(number, stems, self._keywords.score(stems), None)
                self._candidates[number] = candidate
                if vector:
                    vectors[number] = vector
        if self._meaning:
            similarities = self._meaning.similarities(list(vectors.values()))
            for number, similarity in zip(vectors, similarities, strict=True):
                self._candidates[number].similarity = similarity

    def _relevant(self) -> Iterator[Candidate]:
        strict = self._search.strict
        # To a model, all names of one kind are alike: 上海 is close to 桂林.
        if strict or may_be_name(self._search.query):
            floor = HIGH_FLOOR
        else:
            floor = LOW_FLOOR if self._most_words or self._most_similar >= FLOOR else FLOOR
        for each in self._candidates.values():
            has_words = each.words and (not strict or self._keywords.is_covered_by(each.stems))
            if has_words or (each.similarity or 0) >= floor:
                yield each

    def _score(self, candidate: Candidate) -> float:
        words = candidate.words / self._most_words if self._most_words else 0
        if candidate.similarity is None:
            meaning = words  # It must not lose for lack of a vector.
        else:
            meaning = candidate.similarity / max(self._most_similar, FLOOR)
        # Words count for more when the best match is a good one.
        return float(meaning + WORDS_WEIGHT * words * self._most_words**0.5)

    def _with_neighbours(self, scores: dict[int, float]) -> dict[int, float]:
        links = [
            (number, other, share)
            for number, _ in _best(scores, 2 * self._search.limit + 10)
            for side in _SIDES
            for (other,), share in zip(
                self._db.execute(side, [number, len(NEIGHBOUR_SHARES)]).fetchall(),
                NEIGHBOUR_SHARES,
                strict=False,
            )
        ]
        self._consider({other for _, other, _ in links})
        own = {other: self._score(self._candidates[other]) for _, other, _ in links} | scores
        gains: dict[int, float] = {}
        for one, other, share in links:
            gains[one] = max(gains.get(one, 0), share * own[other])
            gains[other] = max(gains.get(other, 0), share * own[one])
        kept = scores if self._search.strict else own
        return {number: own[number] + gains.get(number, 0) for number in kept}


def _best(scores: dict[int, float], limit: int) -> list[tuple[int, float]]:
    """Of equals, the newer comes first."""
    return sorted(scores.items(), key=lambda pair: (-pair[1], -pair[0]))[:limit]


def _hit(db: Connection, number: int, score: float) -> Hit:
    query = "select key, text, source, scope, title, data from documents where id = ?"
    key, text, source, scope, title, data = db.execute(query, [number]).fetchone()
    return Hit(key, text, source, scope, title, json.loads(data), score)
