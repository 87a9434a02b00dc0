"""The ways in which programs print a value: in JSON, in a URL, and within base64."""

import json
import re
from base64 import b64encode
from collections.abc import Iterator
from functools import cached_property

# Fewer characters of base64 turn up by chance.
MIN_BASE64 = 7
SHORTEST_LINE = 48
LINE_BREAK = r"(?:(?:[\r\n]|\\{1,4}[rn])[ \t]*+){0,2}"
URL_SAFE = {"+": "-", "/": "_"}


class Spelling:
    """A match holds one of the `anchors`, so most texts never need the costly pattern."""

    def __init__(self, text: str, base64: bool = False) -> None:
        self._text, self._base64 = text, base64
        plain: str = max(re.findall("[A-Za-z0-9]+", text), key=len, default="")
        # A line of base64 may end within one of two pieces, but is too long to end in both.
        half = min(len(plain), SHORTEST_LINE) // 2
        self.anchors = (plain[:half], plain[half : 2 * half]) if base64 else (plain,)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        if self._base64:
            return re.compile(LINE_BREAK.join(map(_in_either_alphabet, self._text)))
        return re.compile(re.sub(r"\\+|[^A-Za-z0-9]", lambda run: _escaped(run[0]), self._text))


def spellings(value: str) -> Iterator[Spelling]:
    yield Spelling(value)
    raw = _bytes(value)
    for before in range(3):
        # Only the characters that owe nothing to the bytes around the value.
        own = b64encode(bytes(before) + raw)[-(-before * 4 // 3) : (before + len(raw)) * 4 // 3]
        if len(own) >= MIN_BASE64:
            yield Spelling(own.decode(), base64=True)


def _in_either_alphabet(sign: str) -> str:
    return f"(?:{_escaped(sign)}|{URL_SAFE[sign]})" if sign in URL_SAFE else sign


def _escaped(run: str) -> str:
    """One character, or a run of backslashes. None is given back, so a search stays linear."""
    in_url = "(?i:{})".format("".join(f"%(?:25)?{byte:02x}" for byte in _bytes(run)))
    if run[0] == "\\":
        return rf"(?:\\{{{len(run)},{8 * len(run)}}}+|{in_url})"
    units = run.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    ways = {re.escape(run), r"\\{1,8}+".join(f"u(?i:{unit})" for unit in units)}
    if run in "\b\f\n\r\t":
        ways.add(json.dumps(run)[2])
    if run == " ":
        ways.add(r"\+")
    return rf"(?:{in_url}|\\{{0,8}}+(?:{'|'.join(sorted(ways))}))"


def _bytes(text: str) -> bytes:
    """A variable of the environment need not be UTF-8."""
    return text.encode(errors="replace")
