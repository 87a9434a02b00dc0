"""Cuts one page out of a text that comes in pieces."""

from collections.abc import Iterable
from typing import NamedTuple

from raven_files.cutting import word_around
from raven_kernel import ToolError

NOTE_CHARACTERS = 150


class Span(NamedTuple):
    """Lines and columns count from 1. `room` is the characters that page and note may take."""

    line: int
    column: int
    lines: int | None
    room: int

    @classmethod
    def of(cls, offset: int | None, column: int | None, limit: int | None, room: int) -> "Span":
        if min(offset or 0, column or 0, limit or 0) < 0:
            raise ToolError("offset, limit and column cannot be negative. The first line is 1.")
        return cls(offset or 1, column or 1, min(limit, room) if limit else None, room)


def page(pieces: Iterable[str], span: Span) -> tuple[str, str]:
    """The text, and a note on how to go on if there is more."""
    text = shown = _text_from(pieces, span)
    if span.lines and text.count("\n") >= span.lines:
        shown = text[: len(text) - len(text.split("\n", span.lines)[-1])]
    if len(shown) == len(text) <= span.room:
        return text, ""
    shown = shown[: span.room - NOTE_CHARACTERS]
    if whole_lines := shown[: shown.rfind("\n") + 1]:
        after = span.line + whole_lines.count("\n")
        return whole_lines, f"\n[Lines {span.line}-{after - 1}. For more, use offset={after}]"
    shown = shown[: word_around(text, len(shown))[0] or len(shown)]
    rest = f"offset={span.line}, column={span.column + len(shown)}"
    return shown, f"\n[Part of line {span.line}. For more, use {rest}]"


def _text_from(pieces: Iterable[str], span: Span) -> str:
    """From the span's start, to the end or to beyond what a page has room for."""
    lines, columns = span.line - 1, span.column - 1
    text, last = "", "\n"
    for piece in pieces:
        last = piece[-1:] or last
        if lines:
            if (passed := piece.count("\n")) < lines:
                lines -= passed
                continue
            piece, lines = piece.split("\n", lines)[-1], 0
        if columns:
            if "\n" in piece[:columns]:
                break
            piece, columns = piece[columns:], max(columns - len(piece), 0)
        text += piece
        if len(text) > span.room:
            break
    if not text and span.column > 1 and not lines:
        raise ToolError(f"line {span.line} ends before column {span.column}")
    if not text and span.line > 1:
        total = span.line - 1 - lines + (last != "\n")
        raise ToolError(f"offset {span.line} is past its end; its last line is {total}")
    return text
