"""Gathers the secrets that this machine holds, from the places that a run has no time for."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from raven_secrets.shapes import shapes_in

MAX_TOKEN_FILE_BYTES = 1_000_000
# Narrower than for settings: in data, a `key` or a `tokenizer` is seldom a secret.
SURELY_SECRET = re.compile(
    r"(?i)(token|secret|passw(or)?d|passphrase|cookie|authorization|(api|access|private)[_-]?key)$"
)


class Held(NamedTuple):
    """`named`: its name says that it is a secret, and not only the place where it stands."""

    source: str
    value: str
    named: bool = True


def in_environment() -> Iterator[Held]:
    from raven_config import SECRET_NAME

    return (Held(name, value) for name, value in os.environ.items() if SECRET_NAME.search(name))


def in_settings(file: Path) -> Iterator[Held]:
    """What `raven config show` masks, as written and expanded, whether it is in force or not."""
    from raven_config import (
        SECRET_NAME,
        VARIABLE,
        Known,
        SettingsFile,
        behind_masks,
        dotted,
        find,
        masked,
        walk,
    )

    def expanded(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: expanded(each) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(expanded, value))
        if isinstance(value, str):
            return VARIABLE.sub(lambda found: os.environ.get(found[1], found[0]), value)
        return value

    known, written = Known(), SettingsFile(file).tree
    for tree in (written, expanded(written)):
        hidden = masked(known, (), tree)
        for key, value in walk(tree):
            if isinstance(shown := find(hidden, key), str) and shown != value:
                named = "secrets" in key or bool(SECRET_NAME.search(str(key[-1])))
                for secret in behind_masks(shown, str(value)):
                    yield Held(f"config.{dotted(key)}", secret, named or secret != str(value))
                    for variable in VARIABLE.findall(secret):
                        yield Held(variable, os.environ.get(variable, ""), named)


def in_token_files(home: Path) -> Iterator[Held]:
    """Servers also keep their own data there, so a file counts whole only if it is one word."""
    for folder, below, names in os.walk(home / "secrets"):
        below[:] = set(below) - {"node_modules", "site-packages", ".git"}
        for path in (Path(folder, name) for name in names):
            with suppress(OSError, UnicodeError, RecursionError):
                if path.is_file() and path.stat().st_size <= MAX_TOKEN_FILE_BYTES:
                    yield from _in_token_file(path.read_text("utf-8-sig").strip())


def in_json(value: Any, name: str = "") -> Iterator[str]:
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else ((name, e) for e in value):
            yield from in_json(each, key)
    elif isinstance(value, str) and SURELY_SECRET.search(name):
        yield value


def _in_token_file(text: str) -> Iterator[Held]:
    values = [text[found.start : found.end] for found in shapes_in(text)]
    with suppress(ValueError):
        values += in_json(json.loads(text), "token")
    if re.fullmatch(r"[^\s{\[]\S{0,8000}", text):
        values.append(text)
    return (Held("stored-token", value) for value in values)
