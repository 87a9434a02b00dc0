"""Takes the secrets out of settings. What is secret is what `raven config show` masks."""

import json
import os
import re
import tomllib
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from raven_backup.manifest import Blank
from raven_backup.seeking import Seeker
from raven_config import (
    MASK,
    SECRET_NAME,
    VARIABLE,
    Key,
    Known,
    SettingsFile,
    behind_masks,
    dotted,
    find,
    masked,
    walk,
)

COMMENTED_OUT = re.compile(r"(?m)^[ \t]*#+(.*=.*?)\r?$")


class Redactor:
    """Its `seeker` learns each secret that it meets, since other files may hold the same."""

    def __init__(self) -> None:
        self.seeker = Seeker()
        self.blanks: list[Blank] = []
        self._known = Known()
        for name, value in os.environ.items():
            if SECRET_NAME.search(name):
                self.seeker.add(value, named=True)

    def settings(self, path: Path) -> bytes:
        """The file with a variable for each secret. Raises `ConfigError` if it is not TOML."""
        file = SettingsFile(path)
        hidden = masked(self._known, (), file.tree)
        blanks: list[Blank] = []
        for key, value in _leaves(file.tree):
            named = any(SECRET_NAME.search(str(part)) for part in key) or self._declared(key)
            for variable in VARIABLE.findall(str(value)):
                self.seeker.add(os.environ.get(variable, ""), named)
            if (shown := find(hidden, key)) != value and isinstance(shown, str):
                for secret in behind_masks(shown, str(value)):
                    self.seeker.add(secret, named or shown != MASK or isinstance(key[-1], int))
                    variable = _variable(key, [*self.blanks, *blanks])
                    blanks.append(Blank(file=path.name, key=dotted(key), variable=variable))
                    shown = shown.replace(MASK, f"${{{variable}}}", 1)
                file.set(key, shown)
        text = COMMENTED_OUT.sub(self._commented_out, file.content().decode())
        for comment in re.findall("#.*", text):
            for secret in behind_masks(masked(self._known, ("#",), [comment])[0], comment):
                self.seeker.add(secret, named=any(map(str.isdigit, secret)))
        self.blanks += blanks
        return text.encode()

    def learn_from_json(self, content: bytes) -> None:
        with suppress(ValueError, RecursionError):
            self.seeker.add_from_json(json.loads(content))

    def _declared(self, key: Key) -> bool:
        """A `SecretStr`. A table of variables or headers has that type for plain values too."""
        shapes = () if {"env", "headers"} & set(key) else self._known.shapes(key)
        return any(shape.get("writeOnly") for shape in shapes)

    def _commented_out(self, line: re.Match[str]) -> str:
        text = line[0]
        with suppress(ValueError, RecursionError):
            hidden = masked(self._known, ("#",), tree := tomllib.loads(line[1]))
            for key, value in _leaves(tree):
                for secret in behind_masks(str(find(hidden, key)), str(value)):
                    self.seeker.add(secret, named=True)
                    name, sign, rest = text.partition("=")
                    text = name + sign + (rest.replace(secret, MASK) if secret in rest else MASK)
        return text


def _leaves(tree: Any) -> list[tuple[Key, Any]]:
    return [(key, value) for key, value in walk(tree) if not isinstance(value, dict | list)]


def _variable(key: Key, taken: list[Blank]) -> str:
    parts = [str(part) for part in key if part not in ("plugins", "servers", "env", "headers")]
    name = "_".join(["FILL_IN", *re.findall("[A-Z0-9]+", " ".join(parts).upper())])
    names = (f"{name}_{n}" if n > 1 else name for n in count(1))
    return next(each for each in names if all(each != blank.variable for blank in taken))
