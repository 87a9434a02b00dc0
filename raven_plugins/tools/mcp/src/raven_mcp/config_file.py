"""Reads and edits the servers in the settings file, as they are written."""

import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from raven_config import SettingsFile, editing
from raven_kernel import ConfigError, Json, suggest, tr
from raven_mcp.settings import Servers

PATH = ("plugins", "mcp", "servers")
VARIABLE = r"\$\{[A-Za-z_]\w*\}"


def read_servers(path: Path) -> dict[str, Json]:
    return _servers(SettingsFile(path))


def add_servers(path: Path, added: dict[str, Json]) -> None:
    _check(added)
    with editing(path) as file:
        for name, entry in added.items():
            if name in _servers(file):
                text = tr(
                    "There is already a server {name}. Run `raven mcp remove {name}` first.",
                    name=name,
                )
                raise ConfigError(text)
            file.set((*PATH, name), entry)


def remove_server(path: Path, name: str) -> None:
    with editing(path) as file:
        require(name, _servers(file))
        file.unset((*PATH, name))


def require(name: str, servers: dict[str, Any]) -> None:
    if name not in servers:
        raise ConfigError(
            tr("There is no MCP server {name!r}. {hint}", name=name, hint=suggest(name, servers))
        )


def _servers(file: SettingsFile) -> dict[str, Json]:
    tree: Any = file.tree
    for key in PATH:
        tree = tree.get(key, {}) if isinstance(tree, dict) else None
    if not (isinstance(tree, dict) and all(isinstance(each, dict) for each in tree.values())):
        raise ConfigError(
            tr("{file}: each server must be a table, [plugins.mcp.servers.NAME].", file=file.path)
        )
    return tree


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
        raise ConfigError(
            f"{where}: " + tr("{text}.", text=error["msg"].removeprefix("Value error, "))
        ) from None
