"""Finds the secrets in a server's settings, to hide them in what it says."""

import re

from raven_mcp.settings import ServerSettings
from raven_secrets import Vault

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
