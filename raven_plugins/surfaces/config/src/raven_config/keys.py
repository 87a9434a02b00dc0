"""Places in a tree of settings."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from raven_kernel import Json

Key = tuple[str | int, ...]
VARIABLE = re.compile(r"(?<!\$)\$\{([A-Za-z_]\w*)\}")


def dotted(key: Sequence[str | int]) -> str:
    """As `raven config` takes it."""
    return ".".join(
        part if re.fullmatch(r"[\w-]+", part) else json.dumps(part, ensure_ascii=False)
        for part in map(str, key)
    )


def has(holder: Any, part: str | int) -> bool:
    if isinstance(holder, list):
        return isinstance(part, int) and part < len(holder)
    return isinstance(holder, dict) and part in holder


def find(tree: Any, key: Sequence[str | int]) -> Any:
    """`None` if it is not there: TOML has no such value."""
    for part in key:
        tree = tree[part] if has(tree, part) else None
    return tree


def table_at(tree: Any, *key: str | int) -> Json:
    return found if isinstance(found := find(tree, key), dict) else {}


def walk(value: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    """The value, and every value inside it."""
    yield key, value
    if isinstance(value, dict | list):
        for part, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(each, (*key, part))


def within(key: Key, outer: Key) -> bool:
    return key[: len(outer)] == outer


def merged(below: Json, above: Json) -> Json:
    return below | {
        name: merged(table_at(below, name), each) if isinstance(each, dict) else each
        for name, each in above.items()
    }


def unset_variables(value: Any) -> list[str]:
    named = VARIABLE.findall(value) if isinstance(value, str) else ()
    return [name for name in named if name not in os.environ]
