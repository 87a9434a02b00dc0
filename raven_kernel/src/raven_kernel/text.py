"""Measuring, shortening and showing text."""

import re

BYTES_PER_TOKEN = 3
# Control codes, and the marks that reorder text, could make a terminal show what is not there.
UNSAFE = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def visible(text: str) -> str:
    """The text as it may be printed on a terminal."""
    return re.sub(UNSAFE, lambda found: ascii(found[0])[1:-1], text)


def well_formed(text: str) -> str:
    """Join surrogate pairs and replace lone halves, which no file or endpoint accepts."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def estimate_tokens(text: str) -> int:
    """About right for Chinese and for code, and a little high for English prose."""
    return -(-len(text.encode(errors="replace")) // BYTES_PER_TOKEN)


def shorten(text: str, keep: int) -> str:
    """Keep that many characters, from the start and the end, and say how many are missing."""
    if len(text) <= keep:
        return text
    tail = keep // 2
    gap = f"\n[... {len(text) - keep} characters left out ...]\n"
    return text[: keep - tail] + gap + text[len(text) - tail :]
