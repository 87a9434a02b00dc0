"""Reads and edits the servers in the settings file, as they are written."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import SequenceMatcher
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any

import portalocker
import tomlkit
from pydantic import ValidationError
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from raven_kernel import ConfigError, Json, default_home, open_private, suggest
from raven_mcp.files import write_whole
from raven_mcp.settings import Servers

PATH = ("plugins", "mcp", "servers")
VARIABLE = r"\$\{[A-Za-z_]\w*\}"


def read_servers(file: Path) -> dict[str, Json]:
    return _servers(_parse(file, _content(file)).unwrap(), file)


def add_servers(file: Path, added: dict[str, Json]) -> None:
    _check(added)
    with _editing(file) as (document, expected):
        table, inline = document, False
        for key in PATH:
            if key not in table:
                table[key] = tomlkit.inline_table() if inline else tomlkit.table(True)
            table = table[key]
            inline = isinstance(table, InlineTable)
        for name, entry in added.items():
            if name in expected:
                raise ConfigError(
                    f"There is already a server {name}. Run `raven mcp remove {name}` first."
                )
            own = tomlkit.inline_table() if inline else tomlkit.table()
            own.update({key: _inline(value) for key, value in entry.items()})
            table[name], expected[name] = own, entry


def remove_server(file: Path, name: str) -> None:
    with _editing(file) as (document, expected):
        require(name, expected)
        del document["plugins"]["mcp"]["servers"][name], expected[name]


def require(name: str, servers: dict[str, Any]) -> None:
    if name not in servers:
        raise ConfigError(f"There is no MCP server {name!r}. {suggest(name, servers)}")


@contextmanager
def _editing(file: Path) -> Iterator[tuple[Any, dict[str, Json]]]:
    """The document, and the servers that it should hold afterwards."""
    try:
        with open_private(default_home() / "config.lock", "a") as lock:
            portalocker.lock(lock, portalocker.LOCK_EX)
            document = _parse(file, content := _content(file))
            expected, others = _servers(document.unwrap(), file), _others(document)
            yield document, expected
            text = _with_closing_comments(content.decode("utf-8-sig"), tomlkit.dumps(document))
            if b"\r\n" in content:
                text = re.sub(r"\r?\n", "\r\n", text)
            edited = codecs.BOM_UTF8 * content.startswith(codecs.BOM_UTF8) + text.encode()
            result = _parse(file, edited)
            if _servers(result.unwrap(), file) != expected or _others(result) != others:
                raise ConfigError(f"{file}: its layout cannot be edited safely. Edit it by hand.")
            write_whole(file.resolve(), edited)
    except OSError as error:
        raise ConfigError(f"{file}: cannot write it: {error.strerror}.") from None


def _with_closing_comments(before: str, after: str) -> str:
    """Comments after a table's last key are about what follows, but tomlkit deletes them too."""
    old, new, lines = before.splitlines(True), after.splitlines(True), []
    for change, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        lines += new[new_start:new_end]
        if change == "delete":
            closing = takewhile(lambda line: line.strip()[:1] in "#", reversed(old[start:end]))
            lines += dropwhile(str.isspace, reversed(list(closing)))
    return "".join(lines)


def _content(file: Path) -> bytes:
    try:
        return file.read_bytes() if file.exists() else b""
    except OSError as error:
        raise ConfigError(f"{file}: cannot read it: {error.strerror}.") from None


def _parse(file: Path, content: bytes) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(content.decode("utf-8-sig"))
    except (TOMLKitError, UnicodeDecodeError) as error:
        raise ConfigError(f"{file}: not valid TOML in UTF-8: {error}.") from None


def _servers(tree: Any, file: Path) -> dict[str, Json]:
    for key in PATH:
        tree = tree.get(key, {}) if isinstance(tree, dict) else None
    if not (isinstance(tree, dict) and all(isinstance(each, dict) for each in tree.values())):
        raise ConfigError(f"{file}: each server must be a table, [plugins.mcp.servers.NAME].")
    return tree


def _others(document: tomlkit.TOMLDocument) -> Json:
    tree = document.unwrap()
    tree.setdefault("plugins", {}).setdefault("mcp", {}).pop("servers", None)
    return tree


def _inline(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    (table := tomlkit.inline_table()).update(value)
    return table


def _check(added: dict[str, Json]) -> None:
    """An address that names a variable is checked when it is used."""
    stand_in = {"url": "https://example.com"}
    checked = {
        name: entry | stand_in if re.search(VARIABLE, str(entry.get("url"))) else entry
        for name, entry in added.items()
    }
    try:
        Servers.model_validate({"servers": checked})
    except ValidationError as failure:
        error = failure.errors()[0]
        where = ".".join(str(key) for key in error["loc"][1:] if key != "[key]")
        raise ConfigError(f"{where}: {error['msg'].removeprefix('Value error, ')}.") from None
