"""Finds and hides a server's secrets. A value that only names a variable is no secret."""

import re
from typing import Any

from raven_kernel import Json
from raven_mcp.settings import ServerSettings
from raven_secrets import Vault

MASK = "***"
HARMLESS = re.compile(r"(Bearer |Basic )?\$\{[A-Za-z_]\w*\}")
SECRET_NAME = re.compile(r"key|token|secret|passw|auth|credential|header", re.IGNORECASE)
# A long run of letters and digits together is more likely a key than a word.
LIKE_A_KEY = re.compile(r"(?<![\w-])(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{20,}")
# A name that surely means a secret, and its value: as a variable, flag, header, query or JSON.
NAMED_SECRET = re.compile(
    r"""(?:key|token|secret|password|passwd|_pat|authorization)(?:"?\s*[=:]|\s)\s*"?"""
    r"""(?:(?:bearer|basic|token) )?([^\s"'&;,]+)|://[^/:@\s]*:([^/\s]+)@""",
    re.IGNORECASE,
)
# A shorter value may well be an ordinary word, and hiding that would spoil results.
MIN_SECRET = 12


def vault_of(name: str, settings: ServerSettings) -> Vault:
    """Hides the server's own secrets in what it says."""
    named = {**settings.env, **settings.headers}
    named["client_secret"] = (settings.oauth and settings.oauth.client_secret) or ""
    lines = [" ".join(settings.args), settings.url or "", *map("=".join, named.items())]
    found = (each[1] or each[2] for line in lines for each in NAMED_SECRET.finditer(line))
    secrets = (each for each in found if len(each) >= MIN_SECRET and each[0] not in "/~.-")
    return Vault({f"{name}_{number}": each for number, each in enumerate(secrets, 1)}, ())


def masked(table: Json) -> Json:
    shown: Json = {}
    for key, value in table.items():
        if key == "args" and isinstance(value, list):
            words = list(map(str, value))
            shown[key] = list(map(_argument, words, ["", *words]))
        elif key in ("command", "url"):
            words = str(value).split(" ")
            shown[key] = " ".join(map(_argument, words, ["", *words]))
        elif isinstance(value, dict):
            shown[key] = {name: _hidden(each) for name, each in value.items()}
        else:
            plain = key in ("cwd", "load") or isinstance(value, int | float)
            shown[key] = value if plain else _hidden(value)
    return shown


def _hidden(value: Any) -> str:
    return value if isinstance(value, str) and HARMLESS.fullmatch(value) else MASK


def _value_hidden(found: re.Match[str]) -> str:
    return found[0].removesuffix(found[1]) + _hidden(found[1]) if found[1] else found[0]


def _argument(word: str, before: str) -> str:
    flag = before.startswith("-") and "=" not in before
    if flag and (before == "-H" or SECRET_NAME.search(before)):
        return _hidden(word)
    if (pair := re.fullmatch(r"([\w-]+)(=|: )(.*)", word, re.DOTALL)) and SECRET_NAME.search(
        pair[1]
    ):
        return f"{pair[1]}{pair[2]}{_hidden(pair[3])}"
    word = NAMED_SECRET.sub(_value_hidden, word)
    word = re.sub(r"(?<=://)[^/]*@", f"{MASK}@", word)
    word = re.sub(r"([?&;][^=&;]+=)([^&;]*)", lambda found: found[1] + _hidden(found[2]), word)
    return word if HARMLESS.fullmatch(word) else LIKE_A_KEY.sub(MASK, word)
