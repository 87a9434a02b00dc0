"""Takes secrets out of what leaves the machine: the values that it holds, and known shapes."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

from raven_secrets import holdings
from raven_secrets.shapes import is_mixed, keys_in, shapes_in
from raven_secrets.vault import Found, Vault, is_path, replaced

CUT = re.compile(r"\n\[\.\.\. \d+ characters left out \.\.\.\]\n")
BESIDE_A_CUT = "[redacted:cut]"
MIN_PIECE = 16
# Each is sought in every text. Any further ones still go wherever they have their shape.
MAX_LEARNT = 200


class Redactor:
    """`known` and `shapes` count what `redact` has replaced, by the name in its placeholder."""

    def __init__(self) -> None:
        self._vault = Vault({})
        self._learnt: set[str] = set()
        self.known: Counter[str] = Counter()
        self.shapes: Counter[str] = Counter()

    @classmethod
    def of_machine(cls, home: Path, *settings: Path) -> Self:
        """Raises `ConfigError` if a settings file cannot be read, since it may hold secrets."""
        redactor = cls()
        redactor.add_token_files(home)
        for held in holdings.in_environment():
            redactor.add(*held)
        for held in chain.from_iterable(map(holdings.in_settings, settings)):
            redactor.add(*held, shortest=4 if held.named else 8)
        return redactor

    def add(self, source: str, value: str, named: bool, shortest: int | None = None) -> None:
        """What may as well be a word, a path or an address is passed over.

        `named`: its name says that it is a secret. With `shortest`, words of that length count.
        """
        address = re.fullmatch(r"\w+://[^@?]*", value)
        if is_path(value) or (address and not any(map(is_mixed, re.findall(r"\w{16,}", value)))):
            return
        # The password of a login, and what follows `Bearer`.
        last = value.rpartition(":")[2]
        for part in {value.strip(), last, unquote(last), value.rpartition(" ")[2]}:
            mixed = is_mixed(part)
            least = (8 if mixed else 12) if named else 16 if mixed else len(part) + 1
            if shortest and (part == value.strip() or " " not in value):
                least = max(shortest, 6) if part.isdigit() else shortest
            if len(part) >= least and part not in self._vault.names:
                self._vault.add(source, part)

    def add_token_files(self, home: Path) -> None:
        for held in holdings.in_token_files(home):
            self.add(*held)

    def learn(self, value: Any) -> None:
        """A secret that its shape or its key gives away here is then known wherever it stands."""
        if isinstance(value, str):
            found = [(name, value[start:end]) for start, end, name in shapes_in(value)]
        else:
            found = [("named-secret", each) for each in holdings.in_json(value) if " " not in each]
        for name, secret in found:
            fresh = len(self._learnt) < MAX_LEARNT and secret not in self._vault.names
            if fresh and 8 <= len(secret) <= 2000 and is_mixed(secret) and secret[0] not in "[$":
                self._learnt.add(name := f"{name}-{len(self._learnt) + 1}")
                self._vault.add(name, secret)

    def mask(self, text: str, stand_in: str) -> str:
        """Only what is surely a secret, for a copy that must stay of use, such as a backup."""
        found = [*self._vault.find(text), *keys_in(text)]
        return replaced(text, found, lambda name: stand_in) if found else text

    def redact(self, text: str) -> str:
        """All that may be one, for a copy that a stranger will read."""
        known = [*self._vault.find(text), *self._pieces(text)]
        held = {each.name for each in known} - self._learnt

        def stand_in(name: str) -> str:
            (self.known if name in held else self.shapes)[name] += 1
            return f"[redacted:{name}]"

        return replaced(text, [*known, *shapes_in(text), *self._beside_cuts(text)], stand_in)

    def _pieces(self, text: str) -> Iterator[Found]:
        """The start or the end of a secret, as a program leaves it that shortens its lines."""
        for value, name in self._vault.names.items():
            head, tail = value[:MIN_PIECE], value[-MIN_PIECE:]
            if len(value) <= MIN_PIECE or not (head in text or tail in text):
                continue
            for at in (each.start() for each in _occurrences(head, text)):
                yield Found(at, at + _shared(value, text[at : at + len(value)]), name)
            for at in (each.end() for each in _occurrences(tail, text)):
                before = text[max(at - len(value), 0) : at]
                yield Found(at - _shared(value[::-1], before[::-1]), at, name)

    def _beside_cuts(self, text: str) -> Iterator[Found]:
        """Half a secret has no shape, so whatever borders on a cut goes."""
        for cut in CUT.finditer(text):
            if not text.endswith(BESIDE_A_CUT, 0, cut.start()):
                reach = min(max(200, *(4 * len(each) for each in ("", *self._vault.names))), 1000)
                yield Found(max(cut.start() - reach, 0), cut.start(), "cut")
                yield Found(cut.end(), min(cut.end() + reach, len(text)), "cut")


def _shared(value: str, text: str) -> int:
    return next((n for n, sign in enumerate(text) if sign != value[n]), len(text))


def _occurrences(piece: str, text: str) -> Iterator[re.Match[str]]:
    """None of a piece that many texts share, such as the start of an address or of a PEM file."""
    return iter(()) if re.search("[ :]|-----", piece) else re.finditer(re.escape(piece), text)
