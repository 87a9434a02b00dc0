"""Knows the secrets that this Raven holds, and hides them in text."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from raven_secrets.spellings import Spelling, spellings

SECRET_ENDINGS = ("_KEY", "_TOKEN", "_SECRET", "_PASSWORD")
# A shorter value that nobody named as a secret may well be an ordinary word.
MIN_UNNAMED = 12
# Few texts have a word as long as a key, so one look at their outline spares most searches.
OUTLINE = bytes(ord("a" if bytes([byte]).isalnum() else " ") for byte in range(256))


class Found(NamedTuple):
    start: int
    end: int
    name: str


class Vault:
    """It starts with the environment's secrets. Commands may borrow only the `lendable`."""

    def __init__(self, lendable: Mapping[str, str], model_keys: Iterable[str] = ()) -> None:
        self.lendable = lendable
        self.names: dict[str, str] = {}
        """Each secret's name, by its value."""
        self._anchors: dict[bytes, list[tuple[str, Spelling, str]]] = {}
        """By a run of letters and digits that a text must have, if it is to hold them."""
        found = [(n, v) for n, v in os.environ.items() if n.upper().endswith(SECRET_ENDINGS)]
        for name, value in [*found, *(("api_key", key) for key in model_keys)]:
            if len(value) >= MIN_UNNAMED and not is_path(value):
                self.add(name, value)
        for name, value in lendable.items():
            self.add(name, value)

    def add(self, name: str, value: str) -> None:
        """From now on it is hidden in results, logs and traces, under its newest name."""
        value = value.strip() or value
        if not value:
            return
        known = value in self.names
        self.names[value] = re.sub(r"[^\w.-]", "_", name)
        for spelling in () if known else spellings(value):
            for anchor in spelling.anchors:
                run = b"a" * min(len(anchor) // 8 * 8, 24)
                self._anchors.setdefault(run, []).append((anchor, spelling, value))

    def adopt(self, other: "Vault") -> None:
        for value, name in other.names.items():
            self.add(self.names.get(value, name), value)

    def mask(self, text: str) -> str:
        found = self.find(text) if self._anchors else None
        return replaced(text, found, "[secret:{}]".format) if found else text

    def mask_in(self, text: str) -> str | None:
        masks = (f"[secret:{name}]" for name in self.names.values())
        return next((mask for mask in masks if mask in text), None)

    def find(self, text: str) -> list[Found]:
        outline = text.encode(errors="replace").translate(OUTLINE)
        likely = {
            spelling: value
            for run, anchors in self._anchors.items()
            if run in outline
            for anchor, spelling, value in anchors
            if anchor in text
        }
        return [
            Found(*match.span(), self.names[value])
            for each, value in likely.items()
            for match in each.pattern.finditer(text)
        ]


def replaced(text: str, found: Iterable[Found], stand_in: Callable[[str], str]) -> str:
    """What overlaps goes as one, so that hiding one secret never lays part of another bare."""

    def pieces() -> Iterator[str]:
        done = 0
        for start, end, name in sorted(found, key=lambda each: (each.start, -each.end)):
            if start >= done:
                yield text[done:start] + stand_in(name)
            done = max(done, end)
        yield text[done:]

    return "".join(pieces())


def is_path(value: str) -> bool:
    """A key in base64 may begin with a slash too."""
    if not value.startswith(("/", "~/", "./")):
        return False
    capitals = sum(map(str.isupper, value))
    return capitals * 6 < len(value) or "." in value or os.path.lexists(value)
