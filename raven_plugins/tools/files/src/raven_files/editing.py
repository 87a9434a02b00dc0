"""Replaces text in a file, and keeps every other byte."""

import re
from contextlib import suppress
from itertools import islice

from raven_files import disk
from raven_files.decoding import Encoding, encoding_of
from raven_kernel import ToolError, shorten

MAX_BYTES = 50_000_000
MAX_PLACES = 100_000
PLACES_NAMED = 10
ENDING = re.compile(r"\r?\n")


def edit(real: str, old: str, new: str, everywhere: bool, asked: str | None) -> str:
    """Says what it did."""
    with disk.lock(real):
        status = disk.writable(real)
        if status.st_size > MAX_BYTES:
            raise ToolError(f"a file to edit may hold {MAX_BYTES:,} bytes at most")
        with disk.open_file(real) as file:
            content, where = edited(file.readall(), old, new, everywhere, asked)
        disk.replace(real, content, status)
    return where


def edited(
    content: bytes, old: str, new: str, everywhere: bool, asked: str | None
) -> tuple[bytes, str]:
    """The new content, and where it changed."""
    if not old:
        raise ToolError("old_text is empty. Give the text to replace, or use write_file")
    old_lines, new_lines = ENDING.split(old), ENDING.split(new)
    if old_lines == new_lines:
        raise ToolError("old_text and new_text are the same, and an edit keeps line endings")
    encoding = encoding_of(content, asked)
    content = content[len(encoding.mark) :]
    text = _decode(content, encoding)
    places = _places(text, old_lines, everywhere)
    changes = list(zip(places, _replacements(text, places, old_lines, new_lines), strict=True))
    where = f"line {_line_of(places[0])}"
    return (
        encoding.mark + _splice(content, text, changes, encoding),
        where if len(places) == 1 else f"{len(places)} places, from {where}",
    )


def _decode(content: bytes, encoding: Encoding) -> str:
    try:
        return content.decode(encoding.name)
    except UnicodeDecodeError as error:
        raise encoding.invalid(content.count(b"\n", 0, error.start) + 1) from None


def _places(text: str, lines: list[str], everywhere: bool) -> list[re.Match[str]]:
    pattern = re.compile(r"(?:\r\n|(?<!\r)\n)".join(map(re.escape, lines)))
    places = list(islice(pattern.finditer(text), MAX_PLACES + 1))
    if not places:
        raise ToolError(f"old_text is not in it. {_nearest(text, lines)}")
    # A second match may overlap the first, as in "aa" and "aaa".
    if not everywhere and pattern.search(text, places[0].start() + 1):
        numbers = dict.fromkeys(str(_line_of(place)) for place in places[:PLACES_NAMED])
        raise ToolError(
            f"old_text occurs more than once (line {', '.join(numbers)}"
            f"{', ...' if len(places) > PLACES_NAMED else ''}). "
            "Add some of the text around it, or set replace_all"
        )
    if len(places) > MAX_PLACES:
        raise ToolError(f"an edit may change {MAX_PLACES:,} places at most")
    return places


def _nearest(text: str, lines: list[str]) -> str:
    words = " ".join(lines).split()
    if words and (near := re.search(r"\s+".join(map(re.escape, words)), text)):
        start = max(text.rfind("\n", 0, near.start()) + 1, near.start() - 100)
        actual = shorten(text[start : near.end()], 500)
        return f"Line {_line_of(near)} differs only in its spacing: {actual!r}"
    absent = (line for line in map(str.strip, lines) if line not in text)
    if len(lines) > 1 and (line := next(absent, None)):
        return f"It has no {line[:200]!r}. Read the file again and copy the text exactly"
    return "Read the file again and copy the text exactly"


def _line_of(place: re.Match[str]) -> int:
    return place.string.count("\n", 0, place.start()) + 1


def _replacements(
    text: str, places: list[re.Match[str]], old: list[str], new: list[str]
) -> list[str]:
    """The new text for each place, with the line endings that are used there."""
    if len(new) == 1 or "\r\n" not in text:
        return ["\n".join(new)] * len(places)
    replacements, newline, last = [], -1, text.rfind("\n")
    for place in places:
        if newline < min(place.end(), last):
            newline = text.find("\n", min(place.end(), last))
        following = "\r\n" if text.endswith("\r", 0, newline) else "\n"
        endings = _carry_over([*ENDING.findall(place[0]), following], old, new)
        replacements.append("".join(map(str.__add__, new, [*endings[:-1], ""])))
    return replacements


def _carry_over(endings: list[str], old: list[str], new: list[str]) -> list[str]:
    """From an ending for each old line, one for each new line. A line that stays keeps its own."""
    if len(set(endings)) == 1:
        return endings[:1] * len(new)
    from difflib import SequenceMatcher

    return [
        endings[min(start + step, max(end - 1, 0))]
        for _, start, end, first, stop in SequenceMatcher(None, old, new).get_opcodes()
        for step in range(stop - first)
    ]


def _splice(
    content: bytes, text: str, changes: list[tuple[re.Match[str], str]], encoding: Encoding
) -> bytes:
    """Copies the bytes between changes: some encodings have two spellings of one character."""
    pieces, texts, byte, character = [], [], 0, 0
    for place, replacement in changes:
        between = text[character : place.start()]
        end = byte + len(encoding.encode(between))
        pieces += [content[byte:end], encoding.encode(replacement)]
        texts += [between, replacement]
        byte, character = end + len(encoding.encode(place[0])), place.end()
    edited = b"".join([*pieces, content[byte:]])
    with suppress(UnicodeError):
        if edited.decode(encoding.name) == "".join([*texts, text[character:]]):
            return edited
    raise ToolError(f"in {encoding.name}, this edit would change other text too")
