"""Reads the `mcpServers` JSON that other clients use."""

import json
import re
from typing import Any

from raven_kernel import ConfigError, Json

MAX_BYTES = 20_000_000
KEYS = {
    **{key: key for key in ("command", "args", "env", "cwd", "url", "headers")},
    "serverUrl": "url",
    "httpUrl": "url",
}
# Editors allow comments and a last comma. Strings come first, so that they are passed over.
STRING = r'("(?:\\.|[^"\\])*+")'
COMMENT = re.compile(STRING + r"|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
LAST_COMMA = re.compile(STRING + r"|,(?=\s*[}\]])")


def read_foreign(content: bytes, source: str) -> tuple[dict[str, Json], list[str]]:
    """The servers as Raven's tables, and remarks on what was not carried over."""
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{source}: it may hold {MAX_BYTES:,} bytes at most.")
    try:
        text = content.decode(json.detect_encoding(content))
        text = COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
        tree = json.loads(LAST_COMMA.sub(r"\1", text))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{source}: not valid JSON: {error}.") from None
    found = tree.get("mcpServers") or tree.get("servers") if isinstance(tree, dict) else None
    if not isinstance(found, dict):
        raise ConfigError(f'{source}: it has no servers under "mcpServers".')
    servers, remarks = {}, []
    for given, entry in found.items():
        name = re.sub(r"[^A-Za-z0-9_-]+", "-", given).strip("-")[:32]
        if not isinstance(entry, dict):
            raise ConfigError(f"{source}: the server {given!r} must be an object.")
        if not name or name in servers:
            raise ConfigError(f"{source}: rename {given!r}, with letters, digits, _ and -.")
        if entry.get("type") == "sse":
            remarks.append(f"{name} is left out: it uses the retired SSE transport.")
            continue
        table = {KEYS[k]: _plain(v) for k, v in entry.items() if k in KEYS and v}
        if entry.get("disabled") is True or entry.get("enabled") is False:
            table["enabled"] = False
        if unused := sorted(entry.keys() - {*KEYS, "type", "disabled", "enabled"}):
            remarks.append(f"{name}: not carried over: {', '.join(map(repr, unused))}.")
        if odd := re.search(r"\$\{(?![A-Za-z_]\w*\})\w*|\$\{workspaceFolder", json.dumps(table)):
            remarks.append(
                f"{name}: Raven fills in only environment variables. Edit {odd[0]}...}}."
            )
        servers[name] = table
    return servers, remarks


def _plain(value: Any) -> Any:
    """Numbers become text, and an editor's ${env:NAME} becomes ${NAME}."""
    if isinstance(value, dict):
        return {key: _text(each) for key, each in value.items() if each is not None}
    return [_text(each) for each in value] if isinstance(value, list) else _text(value)


def _text(value: Any) -> Any:
    if isinstance(value, str):
        return re.sub(r"\$\{env:(\w+)\}", r"${\1}", value)
    return json.dumps(value) if isinstance(value, int | float) else value
