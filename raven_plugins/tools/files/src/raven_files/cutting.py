"""Where a long line may be cut. Secrets are masked as whole values, so never within one."""

import re

MAX_KEY_CHARACTERS = 500
_KEY_LIKE = re.compile(r"[\w!#$%&*+./:=?@^|~-]*", re.ASCII)


def word_around(text: str, cut: int) -> tuple[int | None, int | None]:
    """The start and end of the key-like run that this cut would split, each if it is near."""
    reach = MAX_KEY_CHARACTERS + 1
    before = _run(text[max(cut - reach, 0) : cut][::-1])
    after = _run(text[cut : cut + reach])
    if not (before and after):
        return cut, cut
    return cut - before if before < reach else None, cut + after if after < reach else None


def _run(text: str) -> int:
    match = _KEY_LIKE.match(text)
    return match.end() if match else 0
