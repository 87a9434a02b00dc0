"""Values as people type them, and as they are shown."""

import json
import tomllib
from contextlib import suppress
from typing import Any

from raven_config.keys import VARIABLE, Key, dotted
from raven_config.known import Known
from raven_kernel import ConfigError, tr

TYPES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def typed(known: Known, key: Key, text: str) -> Any:
    """The text as the type that the setting has. If it has no such reading, it stays text."""
    types = known.types(key)
    if types == {"string"} or VARIABLE.fullmatch(text):
        return text
    value = _literal(text.lower() if types == {"boolean"} else text)
    kind = TYPES.get(type(value))
    if kind and (types & {kind, None} or (kind == "integer" and "number" in types)):
        return value
    if "array" not in types or "string" in types:
        return text
    if text.lstrip().startswith("["):
        raise ConfigError(
            tr(
                """{key}: write a list as a,b or as '["a", "b"]', with the outer quotes.""",
                key=dotted(key),
            )
        )
    entries = filter(None, (each.strip() for each in text.split(",")))
    return [typed(known, (*key, 0), each) for each in entries]


def written(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _literal(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return tomllib.loads(f"value = {text}")["value"]
    with suppress(ValueError, RecursionError):
        return json.loads(text) if "null" not in text else None
    return None
