"""Scores the candidates of a search."""

import json
from sqlite3 import Connection

from raven_search.documents import Hit
from raven_search.matching import matches, weigh
from raven_search.words import asked


def search(
    db: Connection, query: str, limit: int, scopes: list[str] | None, strict: bool
) -> list[Hit]:
    keywords, frequency = weigh(db, asked(query))
    hits = []
    for number in matches(db, {t: frequency[t] for t in keywords.terms}, scopes, 100 + limit):
        stems, key, text, source, scope, title, data = db.execute(
            "select stems, key, text, source, scope, title, data from documents where id = ?",
            [number],
        ).fetchone()
        if not strict or keywords.is_covered_by(stems):
            hits.append(
                Hit(key, text, source, scope, title, json.loads(data), keywords.score(stems))
            )
    return sorted(hits, key=lambda hit: -hit.score)[:limit]
