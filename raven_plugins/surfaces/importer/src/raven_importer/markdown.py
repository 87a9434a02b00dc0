"""Splits a memory file into facts, each in its writer's words."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from raven_importer.found import Fact

FRONT_MATTER = re.compile(r"\A---\n(?=[\w-]+:).*?\n---\n", re.DOTALL)
COMMENT = re.compile(r"(?ms)^<!--.{0,5000}?-->")
HEADING = re.compile(r"(#{1,6}) +(.*)")
BULLET = re.compile(r"(?:[-*+]|\d+[.)])(?: +|$)")
DATED = re.compile(r"\[(\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d)?)[^\]]{0,30}\] *")
CITATION = re.compile(r" ?\[src: episodes\.md[^\]]{0,200}\]")
# What a form that nobody filled in leaves behind, and an index's links to other files.
NO_FACT = re.compile(
    r"[-*_]*|\[ \] [\w ]+|(\*\*[^*]+\*\*: )?\([^()]*\)|\[[^\]]*\]\([^):]*\.md\).*"
    r"|Information about the user to .*|\*?This file (stores|is auto).*|\*Edit this file to .*"
)


def profile_facts(text: str) -> Iterator[Fact]:
    for headings, block in _blocks(text):
        section, *inner = headings or ["Notes"]
        yield Fact(": ".join([*inner, block]), section)


def notes(text: str, about: str = "") -> Iterator[Fact]:
    """A note is recalled alone, so it carries its headings."""
    for headings, block in _blocks(text):
        yield Fact(": ".join(filter(None, [about, *headings, block])))


def dated_notes(text: str) -> Iterator[Fact]:
    for _, block in _blocks(text):
        if date := DATED.match(block):
            yield Fact(block[date.end() :], when=moment(date[1]))
        else:
            yield Fact(block)


def moment(text: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(text).astimezone()
    return None


def _blocks(text: str) -> Iterator[tuple[list[str], str]]:
    """Each paragraph or list item, with the headings above it but for the file's title."""
    headings: dict[int, str] = {}
    blocks: list[tuple[list[str], list[str]]] = []
    fenced, ended = False, True
    for line in COMMENT.sub("", FRONT_MATTER.sub("", text)).splitlines():
        is_fence = line.lstrip().startswith(("```", "~~~"))
        if fenced or (is_fence and blocks and blocks[-1][0] == list(headings.values())):
            blocks[-1][1].append(line)
        elif heading := HEADING.match(line):
            level, ended = len(heading[1]), True
            headings = {n: each for n, each in headings.items() if n < level}
            headings |= {level: heading[2].strip()} if level > 1 else {}
        elif not line.strip():
            ended = True
        elif (bullet := BULLET.match(line)) or ended or DATED.match(line):
            blocks.append((list(headings.values()), [line[bullet.end() if bullet else 0 :]]))
            ended = False
        else:
            blocks[-1][1].append(line)
        fenced ^= is_fence
    for above, lines in blocks:
        block = CITATION.sub("", "\n".join(lines)).strip()
        if not NO_FACT.fullmatch(block):
            yield above, block.removeprefix("[x] ").removeprefix("[X] ")
