"""How well the words of a text answer a query: BM25."""

from collections.abc import Mapping
from functools import lru_cache
from math import log

from raven_search.words import asked, indexed

MAX_TERMS = 48
SATURATION = 1.2
LENGTH_PENALTY = 0.4
TITLE_WEIGHT = 2
# Strictly, a text needs this share of what the query's words are worth, or as much as this many
# words that no other text has.
STRICT_SHARE = 0.3
STRICT_WORDS = 2.5


def stems_of(text: str, title: str = "") -> str:
    """Each stem has a space of its own on both sides, so that `str.count` finds them all."""
    return "".join(f" {stem} " for stem in indexed(title) * TITLE_WEIGHT + indexed(text))


class Keywords:
    """A query, weighed against a collection of `count` texts with `size` characters of stems."""

    def __init__(
        self, weights: Mapping[str, float], frequency: Mapping[str, int], count: int, size: int
    ) -> None:
        def rarity(times: int) -> float:
            return log((count + 1) / (max(times, 1) + 0.5))

        worth = {term: weight * rarity(frequency[term]) for term, weight in weights.items()}
        # Those that occur, the most telling first.
        occurring = (term for term in worth if frequency[term])
        self.terms = sorted(occurring, key=lambda term: -worth[term])[:MAX_TERMS]
        self._worth = [(f" {term} ", worth[term]) for term in self.terms]
        self._words = {f" {term} ": worth[term] for term in worth if weights[term] == 1}
        whole = sum(self._words.values())
        # A long message shares a few words with any text.
        self._enough = min(STRICT_SHARE * whole, max(STRICT_WORDS * rarity(1), whole / 10))
        self._usual_size = size / count if size else 1
        self._unit = log(1 + count) or 1

    def score(self, stems: str) -> float:
        """A word that no other text has gives about a half, whatever the collection's size."""
        length = len(stems) / self._usual_size
        damping = SATURATION * (1 - LENGTH_PENALTY + LENGTH_PENALTY * length)
        total = 0.0
        for term, worth in self._worth:
            if times := stems.count(term):
                total += worth * times / (times + damping)
        return total / self._unit

    def is_covered_by(self, stems: str) -> bool:
        shared = sum(worth for word, worth in self._words.items() if word in stems)
        return shared > 0 and shared >= self._enough


def rank(
    query: str, texts: Mapping[str, str], limit: int = 10, *, strict: bool = False
) -> list[tuple[str, float]]:
    """The keys of the texts that match, best first, with their scores. Keywords only."""
    stems = {key: _remembered_stems(text) for key, text in texts.items()}
    weights = asked(query)
    frequency = {term: sum(f" {term} " in each for each in stems.values()) for term in weights}
    keywords = Keywords(weights, frequency, len(stems), sum(map(len, stems.values())))
    found = [
        (key, score)
        for key, each in stems.items()
        if (score := keywords.score(each)) and (not strict or keywords.is_covered_by(each))
    ]
    return sorted(found, key=lambda pair: -pair[1])[: max(limit, 0)]


_remembered_stems = lru_cache(maxsize=2048)(stems_of)
