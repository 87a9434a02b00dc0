"""Edits the settings file as it is written: comments, order, `${VARIABLES}` and line ends stay."""

import codecs
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import SequenceMatcher
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any

from raven_kernel import ConfigError, Json, default_home, open_private, tr, write_private


def settings_path(option: str | None) -> Path:
    """The file that `--config` names, or the usual one."""
    return Path(os.path.expanduser(option)) if option else default_home() / "config.toml"


class SettingsFile:
    """`tree` is what the file says, with the edits so far."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.original = path.read_bytes() if path.exists() else b""
        except OSError as error:
            raise ConfigError(
                tr("{file}: cannot read it: {why}.", file=path, why=error.strerror)
            ) from None
        self._document = self._parse(self.original)
        self.tree: Json = self._document.unwrap()

    def set(self, keys: Sequence[str], value: Any) -> None:
        """A dict becomes a table, and the dicts inside it are written inline."""
        import tomlkit

        table, plain, inline = self._document, self.tree, False
        for key in keys[:-1]:
            if not isinstance(plain := plain.setdefault(key, {}), dict):
                raise ConfigError(f"{self.path}: " + tr("{key} is not a table.", key=key))
            if key not in table:
                table[key] = tomlkit.inline_table() if inline else tomlkit.table(True)
            table = table[key]
            inline = isinstance(table, tomlkit.items.InlineTable)
        table[keys[-1]], plain[keys[-1]] = _item(value, inline), value

    def unset(self, keys: Sequence[str]) -> bool:
        """False if the file does not have the key."""
        plain: Any = self.tree
        table = self._document
        for key in keys[:-1]:
            if not isinstance(plain := plain.get(key), dict):
                return False
            table = table[key]
        if keys[-1] not in plain:
            return False
        del table[keys[-1]], plain[keys[-1]]
        return True

    def content(self) -> bytes:
        """The file as it would be saved."""
        text = _with_closing_comments(self.original.decode("utf-8-sig"), self._document.as_string())
        if b"\r\n" in self.original:
            text = re.sub(r"\r?\n", "\r\n", text)
        edited = codecs.BOM_UTF8 * self.original.startswith(codecs.BOM_UTF8) + text.encode()
        if _said(self._parse(edited).unwrap()) != _said(self.tree):
            raise ConfigError(
                tr("{file}: its layout cannot be edited safely. Edit it by hand.", file=self.path)
            )
        return edited

    def _parse(self, content: bytes) -> Any:
        import tomlkit

        try:
            return tomlkit.parse(content.decode("utf-8-sig"))
        except (tomlkit.exceptions.TOMLKitError, UnicodeDecodeError) as error:
            raise ConfigError(
                tr("{file}: not valid TOML in UTF-8: {error}.", file=self.path, error=error)
            ) from None


@contextmanager
def editing(path: Path) -> Iterator[SettingsFile]:
    """Holds the file against other editors, and saves it whole unless the block raises."""
    import portalocker

    try:
        with open_private(default_home() / "config.lock", "a") as lock:
            portalocker.lock(lock, portalocker.LOCK_EX)
            yield (file := SettingsFile(path))
            if (content := file.content()) != file.original:
                write_private(path.resolve(), content)
    except OSError as error:
        raise ConfigError(
            tr("{file}: cannot write it: {why}.", file=path, why=error.strerror)
        ) from None


def _item(value: Any, inline: bool) -> Any:
    import tomlkit

    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table() if inline else tomlkit.table()
    table.update({key: _item(each, True) for key, each in value.items()})
    return table


def _said(tree: Json) -> Json:
    """Without empty tables, which vanish with their last key if they have no heading."""
    pruned = {key: _said(each) if isinstance(each, dict) else each for key, each in tree.items()}
    return {key: each for key, each in pruned.items() if each != {}}


def _with_closing_comments(before: str, after: str) -> str:
    """Comments after a table's last key are about what follows, but tomlkit deletes them too."""
    old, new, lines = before.splitlines(True), after.splitlines(True), []
    for change, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        lines += new[new_start:new_end]
        if change == "delete":
            closing = takewhile(lambda line: line.strip()[:1] in "#", reversed(old[start:end]))
            lines += dropwhile(str.isspace, reversed(list(closing)))
    return "".join(lines)
