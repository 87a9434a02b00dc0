"""Reads the `mcpServers` JSON that other clients use."""

import json
import os
import re
import shlex
from contextlib import suppress
from typing import Any

from raven_kernel import ConfigError, Json, tr

MAX_BYTES = 20_000_000
KEYS = {
    **{key: key for key in ("command", "args", "env", "cwd", "url", "headers")},
    "serverUrl": "url",
    "httpUrl": "url",
}
DESCRIBING = ("type", "transport", "transportType", "disabled", "enabled")
# Editors allow comments and a last comma. Strings come first, so that they are passed over.
STRING = r'("(?:\\.|[^"\\])*+")'
COMMENT = re.compile(STRING + r"|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
LAST_COMMA = re.compile(STRING + r"|,(?=\s*[}\]])")
UNKNOWN_VARIABLE = re.compile(r"\$\{(?![A-Za-z_]\w*\})[^}]{0,40}\}")
EDITOR_VARIABLES = {"workspaceFolder": ".", "userHome": "${HOME}", "pathSeparator": "/"}


def read_foreign(content: bytes, source: str) -> tuple[dict[str, Json], list[str]]:
    """The servers as Raven's tables, and remarks on what was not carried over."""
    if len(content) > MAX_BYTES:
        raise ConfigError(
            tr("{file}: it may hold {most:,} bytes at most.", file=source, most=MAX_BYTES)
        )
    try:
        text = content.decode(json.detect_encoding(content))
        text = COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
        if text.lstrip().startswith('"'):  # a piece of a file, as guides print it
            text = f"{{{text}}}"
        tree = json.loads(LAST_COMMA.sub(r"\1", text))
    except (ValueError, RecursionError) as error:
        raise ConfigError(tr("{file}: not valid JSON: {why}.", file=source, why=error)) from None
    if not (found := _entries(tree)):
        raise ConfigError(tr('{file}: it has no servers under "mcpServers".', file=source))
    servers, remarks = {}, []
    for given, entry in found.items():
        name = re.sub(r"[^A-Za-z0-9_-]+", "-", given).strip("-")[:32]
        if not isinstance(entry, dict):
            raise ConfigError(
                tr("{file}: the server {name!r} must be an object.", file=source, name=given)
            )
        if not name or name in servers:
            said = tr(
                "{file}: rename {name!r}, with letters, digits, _ and -.", file=source, name=given
            )
            raise ConfigError(said)
        if "sse" in (entry.get("type"), entry.get("transport"), entry.get("transportType")):
            remarks.append(tr("{name} is left out: it uses the retired SSE transport.", name=name))
            continue
        table = {KEYS[k]: _plain(v) for k, v in entry.items() if k in KEYS and v}
        unused = entry.keys() - {*KEYS, *DESCRIBING}
        if "url" in table and table.pop("env", None):
            unused.add("env")
        if entry.get("disabled") is True or entry.get("enabled") is False:
            table["enabled"] = False
        if unused:
            said = tr(
                "{name}: not carried over: {keys}.",
                name=name,
                keys=", ".join(map(repr, sorted(unused))),
            )
            remarks.append(said)
        if odd := UNKNOWN_VARIABLE.search(json.dumps(table)):
            table["enabled"] = False
            said = tr(
                "{name} is off: replace {text} in the settings, and enable it.",
                name=name,
                text=odd[0],
            )
            remarks.append(said)
        if "command" in table and "${workspaceFolder}" in json.dumps(entry):
            table.setdefault("cwd", ".")
        servers[name] = table
    return servers, remarks


def as_meant(table: Json) -> Json:
    """A command line is split, and a program that names a file here goes on running here."""
    command, args = table.get("command"), table.get("args", [])
    if not (isinstance(command, str) and isinstance(args, list)):
        return table
    if re.match(r"[\w.-]+ ", command):
        with suppress(ValueError):
            command, *rest = shlex.split(command)
            args = [*rest, *args]
            table = table | {"command": command, "args": args}
    paths = map(str, [command, *args] if os.sep in command else args)
    if any(os.path.isfile(each) and not os.path.isabs(each) for each in paths):
        return table | {"cwd": table.get("cwd", os.getcwd())}
    return table


def _entries(tree: Any) -> Json:
    """Under one of the usual keys, or else bare."""
    if not isinstance(tree, dict):
        return {}
    for key in ("mcpServers", "servers", "mcp.servers"):
        if isinstance(found := tree.get(key), dict):
            return found
    bare = all(isinstance(each, dict) and each.keys() & KEYS for each in tree.values())
    return tree if bare else _entries(tree.get("mcp"))


def _plain(value: Any) -> Any:
    """Numbers become text, and other clients' variables become Raven's."""
    if isinstance(value, dict):
        return {key: _text(each) for key, each in value.items() if each is not None}
    return [_text(each) for each in value] if isinstance(value, list) else _text(value)


def _variable(found: re.Match[str]) -> str:
    name, default = found.groups()
    if default is not None and not os.environ.get(name):
        return default
    return EDITOR_VARIABLES.get(name, f"${{{name}}}")


def _text(value: Any) -> Any:
    if isinstance(value, str):
        return re.sub(r"\$\{(?:env:)?(\w+)(?::-([^{}]*))?\}", _variable, value)
    return json.dumps(value) if isinstance(value, int | float) else value
