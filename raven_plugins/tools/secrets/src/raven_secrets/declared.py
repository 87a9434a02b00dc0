"""Finds what plugins have declared secret, by the type `SecretStr` in their settings."""

import re
from collections.abc import Iterator

from pydantic import BaseModel, SecretStr

from raven_secrets.vault import is_path

# Masking a shorter value would spoil ordinary text.
SHORTEST = 6
# A table of variables or headers has that type for its plain values too.
SECRET_ENTRY = re.compile("key|token|secret|passw|auth|cookie", re.IGNORECASE)


def declared_in(value: object, name: str) -> Iterator[tuple[str, str]]:
    """Each secret's dotted name and its value."""
    if isinstance(value, SecretStr):
        if len(text := value.get_secret_value()) >= SHORTEST and not is_path(text):
            yield name, text
    elif isinstance(value, list | tuple):
        for each in value:
            yield from declared_in(each, name)
    elif isinstance(value, BaseModel | dict):
        mixed = isinstance(value, dict) and name.endswith((".env", "headers"))
        # dict() would take a model with a field called `keys` for a mapping.
        for key, each in value.items() if isinstance(value, dict) else value:
            if not mixed or SECRET_ENTRY.search(key):
                yield from declared_in(each, f"{name}.{key}")
