"""A Markdown file that people edit too. A change leaves every other byte as it was."""

import codecs
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from raven_kernel import RavenError, open_private, tr, well_formed, write_private

FORMAT = 1
HEADER = f"<!-- raven memory, format {FORMAT} -->\n"
BOM = "\ufeff"
DATED = r"\[(?:\d{4}-\d\d-\d\d|undated)[^\]\n]*\]"

_BULLET = r"(?:[-*+]|\d{1,3}[.)])[ \t]"
# One that was never closed must not reach to the end of the next, over the facts between them.
_COMMENT = r"<!--(?s:(?!<!--|-->).)*+-->"
_BLOCK = rf"""(?mx)^[ \t]*+(?:
      {_COMMENT}[ \t\r]*$
    | (?:[-*_=][ \t]*){{3,}}\r?$
    | (?P<level>\#{{1,6}})[ \t]+(?P<heading>.*)
    | (?:{_BULLET}|(?={DATED}))(?P<item>.*(?:\n(?:[ \t\r]*\n)*+[ \t]+\S.*)*)
    | (?P<prose>```(?s:.*?)^```.*
        | \S.*(?:\n(?![ \t]*(?:{_BULLET}|{DATED}|\#{{1,6}}[ \t]|<!--|```))[ \t]*\S.*)*)
    )\n?"""


@dataclass(frozen=True, slots=True)
class Block:
    """A list item, a paragraph or, with a `level`, a heading."""

    text: str
    start: int
    end: int
    level: int = 0


def blocks(content: str) -> Iterator[Block]:
    """All but comments and rules."""
    skip = content.startswith(BOM)
    for found in re.finditer(_BLOCK, content[skip:]):
        if found["item"]:
            text = re.sub(r"\n(?:  ?|\t)", "\n", found["item"])
        else:
            text = found["prose"] or found["heading"] or ""
        if text.strip():
            text = text.replace("\r", "").lstrip()
            yield Block(text, found.start() + skip, found.end() + skip, len(found["level"] or ""))


def item(text: str) -> str:
    """Indented, no line of the text can pass for a heading or another item."""
    return "- " + re.sub(r"\n(?=.)", "\n  ", text) + "\n"


def tidy(text: str) -> str:
    """The text as it reads after a round through a file."""
    return re.sub(r"\n\s*\Z", "", re.sub(r"\r\n?", "\n", well_formed(text)).lstrip())


def without_comments(text: str) -> str:
    return re.sub(rf"[ \t]?{_COMMENT}", "", text)


def escaped(text: str) -> str:
    """So that no part of it passes for a comment."""
    return re.sub(r"<(\\*!--)", r"<\\\1", text)


def unescaped(text: str) -> str:
    return re.sub(r"<\\(\\*!--)", r"<\1", text)


def in_style_of(content: str, addition: str) -> str:
    return addition.replace("\n", "\r\n") if "\r\n" in content else addition


def without(content: str, gone: list[Block]) -> str:
    starts, ends = [0, *(each.end for each in gone)], [*(each.start for each in gone), None]
    return "".join(content[start:end] for start, end in zip(starts, ends, strict=True))


def read(path: Path, size: int = -1) -> str:
    with _explained(path):
        try:
            with path.open("rb") as file:
                raw = file.read(size)
        except FileNotFoundError:
            return ""
    if raw.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise RavenError(tr("{path} is in UTF-16. Save it as UTF-8.", path=path))
    try:
        content = codecs.getincrementaldecoder("utf-8")().decode(raw, final=size < 0)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        text = tr("Line {line} of {path} is not UTF-8. Save it as UTF-8.", line=line, path=path)
        raise RavenError(text) from None
    found = re.match(rf"{BOM}?<!-- raven memory, format (\d{{1,9}})", content)
    if found and int(found[1]) > FORMAT:
        raise RavenError(tr("{path} is from a newer Raven. Upgrade to use it.", path=path))
    return content


def change(path: Path, edit: Callable[[str], str]) -> None:
    """Compare and set: an editor takes no lock, so a save meanwhile means starting again."""
    while (new := edit(old := read(path))) != old:
        if read(path) == old:
            with _explained(path):
                write_private(path.resolve(), new.encode())
            return


def append(path: Path, addition: str) -> None:
    """Reads only the two ends of the file."""
    head = read(path, 4096)
    with _explained(path), open_private(path, "a+b") as file:
        if head:
            file.seek(-1, os.SEEK_END)
        lead = "\n" * (file.read(1) != b"\n") if head else f"{HEADER}\n"
        file.write(in_style_of(head, lead + addition).encode())
        file.flush()
        os.fsync(file.fileno())


def stamp(path: Path) -> str:
    with _explained(path):
        try:
            status = path.stat()
        except FileNotFoundError:
            return ""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        text = tr(
            "Cannot use {path}: {why}. Check its permissions, and that the disk has room.",
            path=path,
            why=error.strerror,
        )
        raise RavenError(text) from error
