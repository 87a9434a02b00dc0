"""Points at what may be a secret, for a person to judge. It changes nothing."""

import re
from collections.abc import Iterator

from raven_secrets.shapes import ASSIGNED, compiled, is_jumbled, is_mixed, shapes_in

LONG_WORD = r"[\w+/-]{20,}"
# Checksums, and the ids that models' vendors give out.
HARMLESS = r"(?:sha\d+|call|toolu|srvtoolu|chatcmpl|msg|req|resp|rs|fc)[-_]"
HEX = r"(?i)(?<![a-z0-9])(?:0x)?[0-9a-f]++(?![a-z0-9])"
PASSWORDS = (
    rf"""{ASSIGNED}["']([^\s"'\\$<{{\[][^\s"'\\]{{5,99}}+)\\{{0,3}}["']""",
    r"""(?i)pass(?:word|phrase) is:? ["'`]?([^\s"'`\[]{6,99})""",
)


def suspects_in(text: str) -> Iterator[str]:
    for found in shapes_in(text):
        yield text[found.start : found.end]
    for match in compiled(LONG_WORD).finditer(text):
        checksum = text.endswith(("h1:", "sha256=", "SHA256:"), 0, match.start())
        if not checksum and _looks_random(match[0]):
            yield match[0]
    for pattern in PASSWORDS:
        for value in compiled(pattern).findall(text):
            if not re.fullmatch(r"[A-Za-z_.,/-]+|.*\*\*\*.*", value):
                yield value


def _looks_random(word: str) -> bool:
    """Hashes, commits and UUIDs are hexadecimal, and too common to be told from keys."""
    if re.match(HARMLESS, word):
        return False
    rest = compiled(HEX).sub("", word)
    longest: str = max(re.split("[/_+-]", rest), key=len)
    if not is_mixed(rest) or len(longest) < 12:
        return False
    if rest.islower() or rest.isupper():
        return len(re.findall(r"[A-Za-z]\d", longest)) * 8 >= max(len(longest), 24)
    return len(rest) >= 20 and is_jumbled(rest)
