"""Hides secrets in settings. A value that only names a variable is no secret."""

import re
from collections.abc import Iterator
from typing import Any

from raven_config.keys import VARIABLE, Key
from raven_config.known import Known

MASK = "***"
SECRET_NAME = re.compile(
    r"secret|passw|passphrase|token|credential|cookie|authoriz"
    r"|(keys?|auth|pwd|pass|pat|pin|dsn|webhook|header)$",
    re.IGNORECASE,
)
SECRET_TABLES = ("env", "headers")
HARMLESS = re.compile(rf"((Bearer|Basic) )?{VARIABLE.pattern}|")
# A long run of letters and digits together is more likely a key than a word.
LONG_WORD = re.compile(r"(?<![\w{-])[\w-]{20,}")
# In each, the group is the secret: a login or a query in an address; a named value; a flag's.
IN_TEXT = (
    re.compile(r"://(\S{1,2000})@"),
    re.compile(r"[?&#](?!api-version=)[\w.%\[\]-]+=([^&#\s]*)"),
    re.compile(
        r"""(?:key|token|secret|passw(?:or)?d|pwd|_pat|authorization|cookie)(?:"? ?[=:] ?"?| )"""
        r"""((?:bearer |basic |token )?[^\s"'&;,]+)""",
        re.IGNORECASE,
    ),
)


def masked(known: Known, key: Key, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: masked(known, (*key, name), each) for name, each in value.items()}
    if isinstance(value, list):
        return [
            _hidden(each) if _takes_a_secret(before) else masked(known, (*key, n), each)
            for n, (before, each) in enumerate(zip([None, *value], value, strict=False))
        ]
    if is_secret(known, key, value):
        return _hidden(value)
    if not isinstance(value, str):
        return value
    text = masked_text(value)
    return _without_long_keys(text) if isinstance(key[-1], int) else text


def is_secret(known: Known, key: Key, value: Any) -> bool:
    if value is None or isinstance(value, bool):
        return False
    shapes = known.shapes(key)
    if any(shape.get("writeOnly") for shape in shapes):
        return True
    own = key[3:] if key[0] == "profiles" and len(key) > 3 else key
    if own[0] == "plugins" and len(own) > 2:
        # Only its own code could tell which of its settings are secret.
        if isinstance(value, str) and not known.model(str(own[1])):
            return True
        own = own[2:]
    names = [part for part in own if isinstance(part, str)]
    if any(name.lower() in SECRET_TABLES for name in names[-2:]):
        return True
    if not any("type" in shape for shape in shapes):
        return any(map(SECRET_NAME.search, names))
    free_text = any("enum" not in each and each.get("format") != "path" for each in shapes)
    return free_text and isinstance(value, str) and any(map(SECRET_NAME.search, names[-1:]))


def masked_text(text: str) -> str:
    for pattern in IN_TEXT:
        text = pattern.sub(_group_hidden, text)
    return _without_long_keys(text) if "://" in text else text


def behind_masks(shown: str, text: str) -> Iterator[str]:
    """What each mask in `shown` hides of the text."""
    if shown == text:
        return
    first, *others = shown.split(MASK)
    text = text[len(first) :]
    for after in others[:-1]:
        secret, _, text = text.partition(after) if after else ("", "", text)
        yield secret
    yield text.removesuffix(others[-1])


def _group_hidden(found: re.Match[str]) -> str:
    start, end = (each - found.start() for each in found.span(1))
    return found[0][:start] + _hidden(found[1]) + found[0][end:]


def _without_long_keys(text: str) -> str:
    def judge(word: re.Match[str]) -> str:
        return MASK if re.search(r"\d", word[0]) and re.search("[A-Za-z]", word[0]) else word[0]

    return LONG_WORD.sub(judge, text)


def _takes_a_secret(flag: Any) -> bool:
    if not (isinstance(flag, str) and re.fullmatch(r"-[\w-]+", flag)):
        return False
    return flag == "-H" or bool(SECRET_NAME.search(flag))


def _hidden(value: Any) -> str:
    return value if isinstance(value, str) and HARMLESS.fullmatch(value) else MASK
