"""Cuts text into the words that are searched."""

import re
import unicodedata
from functools import cache

MAX_WORD = 64
MAX_QUERY_CHARACTERS = 4000
# The weight of a piece of an unspaced sentence that may or may not be a word.
FAINT = 0.3

# Thai, kana, Han and Hangul: a space does not tell where their words end.
_UNSPACED = (
    "\u0e00-\u0e7f\u3005\u3007\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\U00020000-\U000323af"
)
_ENGLISH = """
    a about above after again against all also am an and any are aren as at be because been before
    being below between both but by can cannot could couldn d did didn do does doesn doing don down
    during each few for from further had hadn has hasn have haven having he her here hers herself
    him himself his how i if in into is isn it its itself just ll m me might more most must my
    myself no nor not of off on once only or other our ours ourselves out over own please re s same
    shall she should shouldn so some such t than that the their theirs them themselves then there
    these they this those through to too under until up ve very was wasn we were weren what when
    where which while who whom whose why will with would wouldn you your yours yourself yourselves
"""
_CHINESE = """
    为什么 怎么样 什么 怎么 怎样 如何 哪里 哪个 哪些 我们 你们 他们 她们 它们 这个 那个 这些 那些
    这样 那样 一个 一下 一些 可以 是否 因为 所以 但是 如果 或者 以及 而且 已经 还是 就是 没有 请问
    的 了 吗 呢 吧 啊 呀 是 在 和 与 及 或 我 你 您 他 她 它 这 那 也 就 都 把 被 很 请
"""
_JAPANESE = "です ます から まで の は が を に で と も へ か"
STOP_WORDS = frozenset(f"{_ENGLISH} {_CHINESE} {_JAPANESE}".split())


class _Patterns:
    def __init__(self) -> None:
        self.accents = re.compile("[\u0300-\u036f\u00ad\u200b-\u200d\ufe00-\ufe0f]")
        # The vowel signs of Indic scripts are no letters to `\w`.
        spaced = rf"(?:[^\W_{_UNSPACED}]+|[\u0900-\u0963\u0971-\u0dff])++"
        self.unspaced = re.compile(f"[{_UNSPACED}]+")
        self.runs = re.compile(f"({self.unspaced.pattern})|({spaced})")
        self.humps = re.compile("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
        self.particles = re.compile("|".join(f"{_CHINESE} {_JAPANESE}".split()))


# Compiling them takes milliseconds, which start-up should not pay.
_patterns = cache(_Patterns)


def terms(text: str) -> list[str]:
    """The folded content words, in order. Unspaced scripts give overlapping pairs of characters."""
    found: list[str] = []
    for unspaced, word in map(re.Match.groups, _patterns().runs.finditer(_plain(text))):
        found += _likely_words(unspaced) if unspaced else _with_parts(word)
    return [term for term in found if term not in STOP_WORDS]


def indexed(text: str) -> list[str]:
    """Everything that a query may find the text by."""
    found: list[str] = []
    for unspaced, word in map(re.Match.groups, _patterns().runs.finditer(_plain(text))):
        found += [*unspaced, *_pairs(unspaced)] if unspaced else _with_parts(word)
    return _stems([term for term in found if term not in STOP_WORDS])


def asked(query: str) -> dict[str, float]:
    """What to look for, each with its weight."""
    query = abridged(query)
    weights = dict.fromkeys(_stems(terms(query)), 1.0)
    for run in _patterns().unspaced.findall(_plain(query)):
        # Two characters alone are one word: 上海 is not asking for 海.
        for piece in [*run, *_pairs(run)] if len(run) > 2 else ():
            if piece not in STOP_WORDS:
                weights.setdefault(piece, FAINT)
    return weights


def may_be_name(query: str) -> bool:
    """One word with a capital, or up to three characters of a script that has none."""
    word = query.strip()
    if _patterns().unspaced.fullmatch(word):
        return len(word) <= 3
    return word.isalnum() and not word.islower()


def spaced_words(query: str) -> dict[str, str]:
    """The stem of each of the query's terms, but for the pairs of unspaced scripts."""
    words = [term for term in terms(query) if not _patterns().unspaced.match(term)]
    return dict(zip(words, _stems(words), strict=True))


def abridged(query: str) -> str:
    """The question in a long message stands before or after what was pasted."""
    half = MAX_QUERY_CHARACTERS // 2
    return query if len(query) <= 2 * half + 1 else f"{query[:half]} {query[-half:]}"


def _plain(text: str) -> str:
    if text.isascii():
        return text
    bare = _patterns().accents.sub("", unicodedata.normalize("NFKD", text))
    return unicodedata.normalize("NFC", bare)


def _with_parts(word: str) -> list[str]:
    whole = [word.casefold()[:MAX_WORD]]
    if word[1:].islower() or len(word) > MAX_WORD:
        return whole
    parts = _patterns().humps.split(word)
    return whole + [part.casefold() for part in parts] if len(parts) > 1 else whole


def _likely_words(run: str) -> list[str]:
    pieces = _patterns().particles.split(run) if len(run) > 2 else [run]
    return [word for piece in pieces if piece for word in _pairs(piece) or [piece]]


def _pairs(run: str) -> list[str]:
    return [run[start : start + 2] for start in range(len(run) - 1)]


def _stems(words: list[str]) -> list[str]:
    from Stemmer import Stemmer  # type: ignore[import-not-found]

    # A stemmer may not be shared between threads, and a new one costs next to nothing.
    distinct = list(set(words))
    stem_of = dict(zip(distinct, Stemmer("english", 0).stemWords(distinct), strict=True))
    return [stem_of[word] for word in words]
