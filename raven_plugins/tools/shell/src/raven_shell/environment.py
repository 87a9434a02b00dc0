"""A command's environment. A secret can have any name, so only known names get through."""

import os
import re
from collections.abc import Collection
from functools import cache

# These describe this machine, so they would mislead another system.
LOCAL = (
    r"PATH|HOME|USER|LOGNAME|SHELL|TMPDIR|LANG|LANGUAGE|LC_(ALL|COLLATE|CTYPE|MESSAGES|MONETARY|NUMERIC|TIME)"
    r"|XDG_\w+_(HOME|DIRS?)"
    r"|(HTTPS?|ALL|NO)_PROXY|SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
    r"|VIRTUAL_ENV|CONDA_PREFIX|PYENV_(ROOT|VERSION)|PYTHONPATH|NVM_DIR|NODE_PATH"
    r"|(JAVA|CARGO|RUSTUP|GEM|ANDROID)_HOME|GO(PATH|ROOT)|LD_LIBRARY_PATH|PKG_CONFIG_PATH"
)
# Nobody is there to page through output or to type a password.
UNATTENDED = {"TERM": "dumb", "PAGER": "cat", "GIT_PAGER": "cat", "GIT_TERMINAL_PROMPT": "0"}


def command_environment(named: Collection[str], *, elsewhere: bool) -> dict[str, str]:
    """`named` are the variables that the user has chosen to pass as well."""
    local = (
        name
        for name in filter(_is_local, () if elsewhere else os.environ)
        if not (name.upper().endswith("_PROXY") and "@" in os.environ[name])  # a password
    )
    names = (*local, "TZ", *named)
    return UNATTENDED | {name: os.environ[name] for name in names if name in os.environ}


@cache
def _is_local(name: str) -> bool:
    return bool(re.fullmatch(LOCAL, name, re.IGNORECASE))
