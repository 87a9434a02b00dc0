"""Cuts Markdown into messages that each fit a platform, after its formatting."""

import re
from collections.abc import Callable, Iterator

FENCE = re.compile(r"^ {0,3}(`{3,20}(?=[^`]*$)|~{3,20})(.*)$", re.MULTILINE)
BREAKS = ("\n\n", "\n", "。", ". ", " ")
# More than any one character of a real script is made of.
LOOK_AROUND = 64


def utf16_units(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def split(text: str, limit: int, size: Callable[[str], int] = len) -> Iterator[str]:
    """A code block that is cut is closed in one part and opened again in the next."""
    start, opening = 0, ""
    while start < len(text):
        rest = text[start : start + min(limit, len(text))]

        def part(length: int, rest: str = rest, opening: str = opening) -> str:
            return _closed(opening + rest[:length])

        length = len(rest)
        # In proportion, which takes a few steps: `size` may have to format the text each time.
        while length and (taken := size(part(length))) > limit:
            length = max(length * limit // taken, length // 2)
        if start + length < len(text):
            nicer = _best_break(text, start, max(length, 1))
            # Markup that is cut in two may grow when it is formatted.
            length = nicer if size(part(nicer)) <= limit else max(length, 1)
        if rest[:length].strip():
            yield part(length)
        start, opening = start + length, _open_fence(opening + rest[:length])


def _best_break(text: str, start: int, most: int) -> int:
    for mark in BREAKS:
        if (at := text.rfind(mark, start + most // 2, start + most)) >= 0:
            return at + len(mark) - start
    import regex

    begin = max(start, start + most - 4 * LOOK_AROUND)
    around = text[begin : start + most + LOOK_AROUND]
    ends = (begin - start + found.end() for found in regex.finditer(r"\X", around))
    return max((end for end in ends if end <= most), default=most)


def _open_fence(text: str) -> str:
    """The line that opened the block in which the text ends, if it ends in one."""
    signs, language = "", ""
    for line in text.split("\n"):
        if not (found := FENCE.match(line)):
            continue
        if not signs:
            signs, language = found[1], "".join(found[2].split()[:1])[:20]
        elif found[1].startswith(signs) and not found[2].strip():
            signs = ""
    return f"{signs}{language}\n" if signs else ""


def _closed(text: str) -> str:
    if not (opening := _open_fence(text)):
        return text.strip("\n")
    signs = opening[: len(opening) - len(opening.lstrip(opening[0]))]
    return text.lstrip("\n").removesuffix("\n") + f"\n{signs}"
