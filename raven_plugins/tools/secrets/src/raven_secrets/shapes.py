"""Finds secrets by their shape.

Each search is linear. A pattern gives back nothing of a long run, and whatever can fail after such
a run is either bounded, or cannot begin again inside it.
"""

import re
from collections.abc import Iterator
from functools import cache

from raven_secrets.vault import Found

KEYS = [
    ("api-key", "sk-", r"(?=[\w-]{0,200}\d)[\w-]{32,}"),
    ("aws-key", "A[KS]IA", r"[A-Z2-7]{16}(?![A-Za-z0-9])"),
    ("github-token", "gh[pousr]_", r"\w{36,}"),
    ("github-token", "github_pat_", r"\w{40,}"),
    ("gitlab-token", "glpat-", r"[\w-]{20,}"),
    ("google-key", "AIza", r"[\w-]{35}(?![\w+/=-])"),
    ("google-token", r"ya29\.", r"[\w.-]{30,}"),
    ("google-secret", "GOCSPX-", r"[\w-]{28,}"),
    ("groq-key", "gsk_", r"[A-Za-z0-9]{40,}"),
    ("huggingface-token", "hf_", r"[A-Za-z0-9]{34,}"),
    ("npm-token", "npm_", r"[A-Za-z0-9]{36,}"),
    ("perplexity-key", "pplx-", r"[A-Za-z0-9]{40,}"),
    ("pypi-token", "pypi-AgE", r"[\w-]{50,}"),
    ("slack-token", "xox[abeprs]-", r"[\w-]{20,}"),
    ("slack-token", "xapp-", r"\d-[\w-]{20,}"),
    ("stripe-key", "[rs]k_(?:live|test)_", r"[A-Za-z0-9]{20,}"),
    ("xai-key", "xai-", r"[A-Za-z0-9]{40,}"),
]
PEM_START = "-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
PEM_END = "-----END [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
PRIVATE_KEY = rf'{PEM_START}(?:(?!-----)[^"]){{40,}}+{PEM_END}'
# It reads the same backwards.
PEM_LINES = re.compile(r"(?:[A-Za-z0-9+/=\\]++|[ \t]*+[\r\n][ \t]*+){0,500}+")
SECRET_WORD = r"(?:passw(?:or)?d|passphrase|secret|token|(?:api|access|secret|account)[_-]?key)"
ASSIGNED = rf"""(?i)(?<!\[){SECRET_WORD}\\{{0,3}}["']?[ \t]{{0,9}}[:=][ \t]{{0,9}}\\{{0,3}}"""
# In each, the group is the secret. What only its place gives away must also not be a word.
BY_PLACE = {
    "bearer-token": r"(?i)bearer(?: |%20|\+)([\w.~+/=-]{8,})",
    "authorization": r"""(?i)authorization\\?["']?[:=] ?\\?["']?(?:basic|token) ([\w+/=-]{8,})""",
    "cookie": r"(?i)cookie: ([\w.-]{1,99}=[^\r\n\"'\\]{8,})",
    "named-secret": rf"""{ASSIGNED}["']?([\w+/~!@#%^*-][\w.+/=~!@#$%^*-]{{7,}}+[(\[]?)""",
    "signature": r"(?i)[?&](?:sig|signature|x-amz-signature|key)=([\w%+/=-]{16,})",
}
SURE = {
    "jwt": r"(eyJ(?:(?<![\w-]eyJ)|(?<=\\[nt]eyJ)|(?<=%..eyJ))[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*)",
    "url-password": r"""://[^\s/:@"'\[]{0,200}+:(?![$\[{<*]|(?:pass|password|pwd|secret|token)@)([^\s/"'\\]{1,200})@""",
    "telegram-token": r"(?<!\d)(\d{8,12}:AA[\w-]{33})",
    "webhook": r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]{24,})",
}
NAME_IN_CODE = r"(?:[a-z]{1,30}+\d{0,3}+[._]{1,2}){1,9}[a-z]{1,30}+\d{0,3}"


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


def keys_in(text: str, glued: bool = False) -> Iterator[Found]:
    """Vendors' keys and private keys. `glued` also takes those that follow `/`, `-` or `_`."""
    for name, pattern in _key_patterns(glued):
        for match in pattern.finditer(text):
            yield Found(*match.span(), name)


def shapes_in(text: str) -> Iterator[Found]:
    """All shapes, at the price of some harmless text."""
    yield from keys_in(text, glued=True)
    for name, pattern in (SURE | BY_PLACE).items():
        for match in compiled(pattern).finditer(text):
            if name in SURE or _is_no_word(match[1]):
                yield Found(*match.span(1), name)
    yield from _halves_of_private_keys(text)


def is_mixed(text: str) -> bool:
    return bool(re.search(r"\d", text) and re.search(r"[^\W\d_]", text))


def _is_no_word(value: str) -> bool:
    """Code assigns calls and names, such as `self.sha256`, to variables that are called `token`."""
    in_one_case = value.islower() or value.isupper()
    name = in_one_case and re.fullmatch(NAME_IN_CODE, value.lower())
    code = name or value[-1] in "(["
    return not code and (is_mixed(value) or (len(value) >= 20 and is_jumbled(value)))


def is_jumbled(text: str) -> bool:
    """Most letters of a name or a path are in words, and few of a random key's are."""
    in_words = sum(map(len, re.findall(r"[A-Z]?[a-z]{3,}|[A-Z]{4,}", text)))
    return in_words < 0.6 * len(re.findall("[A-Za-z]", text))


@cache
def _key_patterns(glued: bool) -> list[tuple[str, re.Pattern[str]]]:
    """Each starts with plain letters, which `re` finds many times faster than a boundary."""
    inside = "[A-Za-z0-9]" if glued else r"[\w+/-]"
    patterns = [
        (name, rf"{s}(?:(?<!{inside}{s})|(?<=\\[nrt]{s})|(?<=%[0-9A-Fa-f]{{2}}{s})){rest}")
        for name, s, rest in KEYS
    ]
    return [(name, compiled(each)) for name, each in [*patterns, ("private-key", PRIVATE_KEY)]]


def _halves_of_private_keys(text: str) -> Iterator[Found]:
    """As `head` and `tail` print them."""
    done = 0
    for mark in compiled(f"({PEM_START})|{PEM_END}").finditer(text):
        beside = (
            text[mark.end() : mark.end() + 20_000] if mark[1] else text[done : mark.start()][::-1]
        )
        lines, done = PEM_LINES.match(beside), mark.end()
        if lines and (size := lines.end()) >= 16:
            start = mark.start() - (0 if mark[1] else size)
            yield Found(start, start + len(mark[0]) + size, "private-key")
