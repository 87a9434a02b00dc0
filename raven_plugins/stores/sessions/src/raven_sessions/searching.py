"""Finds words in a history, whatever their script, case or Unicode form."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from unicodedata import normalize

from raven_sessions.steps import Step
from raven_sessions.transcript import one_line

LEAD, WIDTH, STRIDE = 24, 80, 4096


@dataclass(frozen=True)
class Hit:
    message: int
    snippet: str


def search(steps: Sequence[Step], words: Sequence[str]) -> Hit | None:
    """If the history has all the words, its text with most of them; speech before tools'."""
    wanted = {_fold(word) for word in words}
    missing, best, best_rank = set(wanted), None, (0, False)
    for step in steps:
        for text in _texts(step):
            folded = _fold(text)
            found = [word for word in wanted if word in folded]
            if found and (rank := (len(found), text is step.message.text)) > best_rank:
                best, best_rank = (step.number, text, min(map(folded.index, found))), rank
            missing.difference_update(found)
    if missing or best is None:
        return None
    number, text, position = best
    start = max(0, _unfolded(text, position) - LEAD)
    return Hit(number, "…" * bool(start) + one_line(text[start:], WIDTH))


def _texts(step: Step) -> Iterator[str]:
    yield step.message.text
    for call, result in step.calls():
        yield " ".join([call.name, *_values(call.arguments)])
        if result:
            yield result.text


def _values(value: object) -> Iterator[str]:
    """As they were meant, without JSON's escapes."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _values(each)
    else:
        yield str(value)


def _fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    # Turkish pairs its two letters i with other capitals than the rest of the world does.
    return normalize("NFKC", text).casefold().replace("i\u0307", "i").replace("\u0131", "i")


def _unfolded(text: str, position: int) -> int:
    """Where a position of the folded text is in the text: folding changes lengths."""
    start = 0
    while start < len(text) and (length := len(_fold(text[start : start + STRIDE]))) <= position:
        start, position = start + STRIDE, position - length
    piece = text[start : start + STRIDE]
    return start + bisect_right(
        range(len(piece)), position, key=lambda end: len(_fold(piece[: end + 1]))
    )
