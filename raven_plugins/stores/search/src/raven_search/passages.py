"""Cuts a long text into pieces to index, and finds the part of a piece to show."""

from collections.abc import Iterator

from raven_search.words import asked, indexed

PIECE, OVERLAP = 1000, 100


def pieces(text: str) -> Iterator[tuple[int, str]]:
    """Each with its offset. They overlap, so that no short phrase is only ever cut in two."""
    for start in range(0, max(len(text) - OVERLAP, bool(text)), PIECE - OVERLAP):
        yield start, text[start : start + PIECE]


def best_part(piece: str, query: str, width: int) -> int:
    """The offset of the `width` characters that have most of the query's words in their midst."""
    wanted, stride = asked(query), max(width // 4, 1)
    worth = {
        at: sum(wanted.get(stem, 0) for stem in set(indexed(piece[at : at + width])))
        for at in range(0, max(len(piece) - width, 0) + stride, stride)
    }
    most = max(worth.values())
    first = next(at for at in worth if worth[at] == most)
    equals = [at for at in range(first, first + width, stride) if worth.get(at) == most]
    return equals[len(equals) // 2] if most else 0
