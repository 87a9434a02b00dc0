"""Edits the settings file as it is written: comments, order, `${VARIABLES}` and line ends stay."""

import codecs
import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from difflib import SequenceMatcher
from functools import cached_property, reduce
from itertools import dropwhile, takewhile
from operator import getitem
from pathlib import Path
from typing import Any

from raven_config.keys import dotted, find, has
from raven_kernel import Config, ConfigError, Json, default_home, open_private, tr, write_private

MAX_FILE_BYTES = 1_000_000


def settings_path(option: str | None) -> Path:
    """The file that `--config` names, or the usual one."""
    return Path(os.path.expanduser(option)) if option else default_home() / "config.toml"


class SettingsFile:
    """`tree` is what the file says, with the edits so far. A number in `keys` picks from a list."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.original = read(path)
        self.tree = parse(path, self.original)

    def set(self, keys: Sequence[str | int], value: Any) -> None:
        """A dict becomes a table, and the dicts inside it are written inline."""
        import tomlkit

        holder, inline = self._document, False
        plain: Any = self.tree
        for depth, key in enumerate(keys):
            self._check_place(plain, keys[:depth], key)
            if depth == len(keys) - 1 or not has(plain, key):
                break
            holder, plain = holder[key], plain[key]
            inline |= isinstance(holder, tomlkit.items.InlineTable | tomlkit.items.Array)
        for inner in reversed(range(depth + 1, len(keys))):
            if isinstance(keys[inner], int):
                self._check_place([], keys[:inner], keys[inner])
            value = [value] if isinstance(keys[inner], int) else {keys[inner]: value}
        item = _item(value, inline, headings=len(keys) - 1 - depth)
        if isinstance(plain, list) and key == len(plain):
            holder.append(item)
            plain.append(value)
        else:
            holder[key], plain[key] = item, value

    def unset(self, keys: Sequence[str | int]) -> bool:
        """False if the file does not have the key."""
        if find(self.tree, keys) is None:
            return False
        *above, last = keys
        holder = reduce(getitem, above, self._document)
        del holder[last], (plain := find(self.tree, above))[last]
        # `[[tables]]` have no way to say that there are none.
        return self.unset(above) if plain == [] and not holder.as_string() else True

    def content(self) -> bytes:
        """The file as it would be saved."""
        if "_document" not in vars(self):
            return self.original
        text = _with_closing_comments(self.original.decode("utf-8-sig"), self._document.as_string())
        if b"\r\n" in self.original:
            text = re.sub(r"\r?\n", "\r\n", text)
        mark = codecs.BOM_UTF8 * self.original.startswith(codecs.BOM_UTF8)
        with suppress(ValueError):
            if _said(tomllib.loads(text)) == _said(self.tree):
                _check_size(self.path, edited := mark + text.encode())
                return edited
        raise self._unsafe()

    @cached_property
    def _document(self) -> Any:
        import tomlkit

        try:
            return tomlkit.parse(self.original.decode("utf-8-sig"))
        except tomlkit.exceptions.TOMLKitError:
            raise self._unsafe() from None

    def _check_place(self, holder: Any, above: Sequence[str | int], key: str | int) -> None:
        if isinstance(key, str) and not isinstance(holder, dict):
            why = tr("{key} is not a table.", key=dotted(above))
        elif isinstance(key, int) and not isinstance(holder, list):
            why = tr("{key} is not a list.", key=dotted(above))
        elif isinstance(key, int) and key > len(holder):
            why = tr("the next free place is {key}.", key=dotted([*above, len(holder)]))
        else:
            return
        raise ConfigError(f"{self.path}: {why}")

    def _unsafe(self) -> ConfigError:
        return ConfigError(
            tr("{file}: its layout cannot be edited safely. Edit it by hand.", file=self.path)
        )


@contextmanager
def editing(path: Path) -> Iterator[SettingsFile]:
    """Holds the file against other editors, and saves it whole unless the block raises."""
    with holding(path):
        yield (file := SettingsFile(path))
        if (content := file.content()) != file.original:
            write_private(path.resolve(), content)


@contextmanager
def holding(path: Path) -> Iterator[None]:
    import portalocker

    try:
        with open_private(default_home() / "config.lock", "a") as lock:
            portalocker.lock(lock, portalocker.LOCK_EX)
            yield
    except OSError as error:
        raise ConfigError(
            tr("{file}: cannot write it: {why}.", file=path, why=error.strerror)
        ) from None


def read(path: Path) -> bytes:
    """A file that is not there yet is empty."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise ConfigError(
            tr("{file}: cannot read it: {why}.", file=path, why=error.strerror)
        ) from None
    _check_size(path, content)
    return content


def parse(path: Path, content: bytes) -> Json:
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        Config(default_home(), path, content=content)  # raises, in the words that a run would use
        raise


def _check_size(path: Path, content: bytes) -> None:
    if len(content) > MAX_FILE_BYTES:
        Config(default_home(), path, content=content)  # raises


def _item(value: Any, inline: bool, headings: int = 0) -> Any:
    """`headings` is how many levels of `value` only lead to what is being set."""
    import tomlkit

    if isinstance(value, list):
        tables = not inline and bool(value) and all(isinstance(each, dict) for each in value)
        items: Any = tomlkit.aot() if tables else tomlkit.array()
        for each in value:
            items.append(_item(each, not tables, headings - 1))
        return items
    if not isinstance(value, dict):
        return value
    leads_on = headings > 0 and all(isinstance(each, dict) for each in value.values())
    table = tomlkit.inline_table() if inline else tomlkit.table(leads_on)
    for key, each in value.items():
        table[key] = _item(each, inline or headings < 1, headings - 1)
    return table


def _said(tree: Json) -> Json:
    """Without empty tables, which vanish with their last key if they have no heading."""
    pruned = {key: _said(each) if isinstance(each, dict) else each for key, each in tree.items()}
    return {key: each for key, each in pruned.items() if each != {}}


def _with_closing_comments(before: str, after: str) -> str:
    """Comments after a table's last key are about what follows, but tomlkit takes them along."""
    old, new = before.splitlines(True), after.splitlines(True)
    lines: list[str] = []
    for change, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if change == "insert" and start < len(old) and old[start].lstrip().startswith("["):
            place = _above_comments(lines, spaced=new[new_end - 1].isspace())
            lines[place:place] = new[new_start:new_end]
            continue
        lines += new[new_start:new_end]
        if change == "delete":
            closing = takewhile(lambda line: line.strip()[:1] in "#", reversed(old[start:end]))
            lines += dropwhile(str.isspace, reversed(list(closing)))
    return "".join(lines)


def _above_comments(lines: list[str], spaced: bool) -> int:
    """Where new lines go before a heading. A comment that opens the file stays first."""
    place = len(lines)
    while place and lines[place - 1].lstrip().startswith("#"):
        place -= 1
    while place and not spaced and lines[place - 1].isspace():
        place -= 1
    return place or len(lines)
