"""Finds the documents worth scoring by their words, at a cost that common words do not raise."""

import json
from collections.abc import Mapping, Sequence
from sqlite3 import Connection

from raven_search.keywords import Keywords
from raven_search.words import spaced_words

# How many occurrences of the query's rarer words FTS5 is asked to rank.
MAX_RANKED = 5000
MAX_COMMON_WORDS = 4
COMMON_SHARE = 0.1

_MATCHES = """
    select id from words cross join documents on id = words.rowid
    where words match :words
    and (:scopes is null or scope in (select value from json_each(:scopes)))
    order by {order} limit :limit"""


def weigh(db: Connection, weights: Mapping[str, float]) -> tuple[Keywords, dict[str, int]]:
    """The query as this index sees it, and the number of documents with each of its terms."""
    frequency = {term: _frequency(db, term) for term in weights}
    count, size = db.execute("select count, size from state").fetchone()
    return Keywords(weights, frequency, count, size), frequency


def focus(db: Connection, query: str) -> str | None:
    """The words of the query that few documents have. `None` if there are no documents."""
    (count,) = db.execute("select count from state").fetchone()
    most = max(2, count * COMMON_SHARE)
    words = [word for word, stem in spaced_words(query).items() if _frequency(db, stem) <= most]
    return " ".join(words) if count else None


def matches(
    db: Connection, frequency: Mapping[str, int], scopes: Sequence[str] | None, limit: int
) -> set[int]:
    """`frequency` has the terms to look for, the most telling first."""

    def find(terms: Sequence[str], operator: str, order: str) -> list[int]:
        # A term holds only letters and digits, so quotes are all that it needs.
        words = operator.join(f'"{term}"' for term in terms)
        values = {"words": words, "scopes": _listed(scopes), "limit": limit}
        return [number for (number,) in db.execute(_MATCHES.format(order=order), values)]

    rare, common, room = [], [], MAX_RANKED
    for term, times in frequency.items():
        if times <= room:
            rare.append(term)
            room -= times
        else:
            common.append(term)
    found = set(find(rare, " OR ", "bm25(words)") if rare else ())
    if common:
        # Of the many that common words match, take the newest that have most of them.
        telling = list(frequency)[:MAX_COMMON_WORDS]
        groups = [telling[:count] for count in range(len(telling), 1, -1)]
        newest: set[int] = set()
        for group in [*groups, common[:1], common]:
            operator = " OR " if group is common else " AND "
            newest.update(find(group, operator, "words.rowid desc"))
            if len(newest) >= limit:
                break
        found |= newest
    return found


def all_of(db: Connection, scopes: Sequence[str] | None, limit: int) -> set[int]:
    """Every document of the scopes, or none if they hold more than `limit`."""
    query = "select id from documents where scope in (select value from json_each(?)) limit ?"
    found = {number for (number,) in db.execute(query, [_listed(scopes), limit + 1])}
    return found if len(found) <= limit else set()


def _frequency(db: Connection, term: str) -> int:
    query = "select coalesce(sum(doc), 0) from vocabulary where term = ?"
    return int(db.execute(query, [term]).fetchone()[0])


def _listed(scopes: Sequence[str] | None) -> str | None:
    return None if scopes is None else json.dumps(list(scopes), ensure_ascii=False)
