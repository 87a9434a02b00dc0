"""Cuts a text into passages that keep to one heading and one page."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# Bytes follow tokens more evenly than characters do: 1,200 letters, or 400 Chinese characters.
MAX_BYTES = 1200
MAX_HEADING = 100
FENCE = re.compile(r" {0,3}(`{3,}(?!.*`)|~{3,})")
HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(\S.*)")
UNDERLINE = re.compile(r"(={3,}|-{3,})\s*")
CHAPTER = re.compile(r"\s{0,4}第[\d一二三四五六七八九十百千零两]{1,8}([章节])(\s[^。]{0,40})?")
TABLE_RULE = re.compile(r"\|[ :|-]{3,}")
BREAKS = (re.compile(r"(?s).*(?:[。！？；]|[.!?;]\s)"), re.compile(r"(?s).*[\s，、,]"))


class Part(NamedTuple):
    """A page, a slide or a whole document, as `label` says."""

    text: str
    label: str = ""
    has_headings: bool = True


class Passage(NamedTuple):
    text: str
    heading: str
    first: int
    last: int


class Line(NamedTuple):
    number: int
    text: str


def passages(part: Part) -> Iterator[Passage]:
    lines = [Line(*each) for each in enumerate(re.split(r"\r\n?|\n", part.text), 1)]
    for heading, section in _sections(lines) if part.has_headings else [("", lines)]:
        for group, columns in _groups(section):
            if filled := [line for line in group if line.text.strip()]:
                text = columns + "".join(line.text for line in group).strip("\n")
                yield Passage(text.rstrip(), heading, filled[0].number, filled[-1].number)


def _sections(lines: list[Line]) -> Iterator[tuple[str, list[Line]]]:
    """A heading with nothing of its own stays with the section that it leads into."""
    trail: dict[int, str] = {}
    start, has_body, fence, underline = 0, False, "", -1
    for at, (_, text) in enumerate(lines):
        if fence:
            if text.strip().startswith(fence) and not text.strip().strip(fence[0]):
                fence = ""
        elif opening := FENCE.match(text):
            fence, has_body = opening[1], True
        elif found := _heading(lines, at):
            level, name, is_underlined = found
            if has_body or level <= max(trail, default=0):
                yield " > ".join(trail.values()), lines[start:at]
                start, has_body = at, False
            trail = {k: v for k, v in trail.items() if k < level} | {level: name[:MAX_HEADING]}
            underline = at + is_underlined
        elif text.strip() and at != underline:
            has_body = True
    yield " > ".join(trail.values()), lines[start:]


def _heading(lines: list[Line], at: int) -> tuple[int, str, bool] | None:
    text = lines[at].text
    if found := HEADING.match(text):
        name = found[2].rstrip()
        bare = name.rstrip("#")
        return len(found[1]), bare.rstrip() if bare.endswith(" ") else name, False
    if found := CHAPTER.fullmatch(text):
        return 1 + (found[1] == "节"), text.strip(), False
    stands_alone = text[:1].isalnum() and not (at and lines[at - 1].text.strip())
    if stands_alone and at + 1 < len(lines) and UNDERLINE.fullmatch(lines[at + 1].text):
        return 1 + (lines[at + 1].text[0] == "-"), text.strip(), True
    return None


def _groups(lines: list[Line]) -> Iterator[tuple[list[Line], str]]:
    """Each with the head of the table that it goes on with, if any."""
    group: list[Line] = []
    size, columns, carried, previous = 0, "", "", ""
    for number, text in lines:
        if not text.startswith("|"):
            columns = ""
        for piece in _pieces(text):
            cost = len(piece.encode())
            at_paragraph = not previous and size > MAX_BYTES * 2 // 3
            if group and (size + cost > MAX_BYTES or at_paragraph):
                yield group, carried
                group, size, carried = [], 0, columns
            group.append(Line(number, piece))
            size += cost
        if TABLE_RULE.fullmatch(text) and len(previous) < MAX_BYTES // 3:
            columns = f"{previous}\n"
        previous = text
    yield group, carried


def _pieces(line: str) -> Iterator[str]:
    """A long line breaks after a sentence, or else after a word."""
    start = 0
    while True:
        piece = line[start : start + MAX_BYTES]
        if len(line) - start >= MAX_BYTES // 4:
            piece = piece.encode()[: MAX_BYTES - 1].decode(errors="ignore")
        if start + len(piece) == len(line):
            yield f"{piece}\n"
            return
        ends = (found.end() for each in BREAKS if (found := each.match(piece, len(piece) // 3)))
        yield (piece := piece[: next(ends, None)])
        start += len(piece)
