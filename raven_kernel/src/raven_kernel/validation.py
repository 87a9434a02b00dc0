"""Checks a table of settings against a model, and says where it is wrong."""

import os
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails, to_json

from raven_kernel.errors import ConfigError, suggest
from raven_kernel.messages import Json
from raven_kernel.text import well_formed

M = TypeVar("M", bound=BaseModel)
KeyPath = tuple[str | int, ...]

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")
_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")


class Untyped(str):
    """Text from the environment or the command line, which may stand for a number or a list."""


def validate(
    model: type[M], table: Json, locate: Callable[[KeyPath], str], also: tuple[str, ...] = ()
) -> M:
    """`locate` says where a key was set; `also` names keys that the caller has taken out."""
    table = _expand(table, (), locate)
    while True:
        try:
            # As JSON, a strict check still lets text be a path or an enum, and a list a tuple.
            return model.model_validate_json(to_json(table), strict=True, extra="forbid")
        except ValidationError as failure:
            errors = failure.errors()
        if not any([_retype(table, error) for error in errors]):  # noqa: C419 (no short cut)
            problems = (_describe(model, table, error, locate, also) for error in errors)
            raise ConfigError("\n".join(dict.fromkeys(problems)))


def _expand(value: Any, path: KeyPath, locate: Callable[[KeyPath], str], off: bool = False) -> Any:
    """In a table that is turned off, such as one MCP server's, a variable may be unset."""

    def variable(match: re.Match[str]) -> str:
        if match[1]:
            return match[0][1:]
        if match[2] not in os.environ and not off:
            raise ConfigError(f"{locate(path)}: the environment variable {match[2]} is not set.")
        return os.environ.get(match[2], match[0])

    match value:
        case dict():
            off = off or value.get("enabled") is False
            return {key: _expand(item, (*path, key), locate, off) for key, item in value.items()}
        case list():
            return [_expand(item, (*path, n), locate, off) for n, item in enumerate(value)]
        case str() if isinstance(value, Untyped) or _VARIABLE.search(value):
            return Untyped(well_formed(_VARIABLE.sub(variable, value)))
    return value


def _walk(table: Json, location: KeyPath) -> Iterator[tuple[Any, str | int]]:
    """Each container and key on the way. pydantic's labels for union members are passed over."""
    holder: Any = table
    for key in location:
        in_list = isinstance(holder, list) and isinstance(key, int) and key < len(holder)
        if in_list or (isinstance(holder, dict) and key in holder):
            yield holder, key
            holder = holder[key]


def _retype(table: Json, error: ErrorDetails) -> bool:
    for holder, key in _walk(table, error["loc"]):
        if isinstance(holder[key], Untyped):
            with suppress(tomllib.TOMLDecodeError):
                holder[key] = tomllib.loads(f"value = {holder[key]}")["value"]
                return True
    return False


def _describe(
    model: type[BaseModel],
    table: Json,
    error: ErrorDetails,
    locate: Callable[[KeyPath], str],
    also: tuple[str, ...],
) -> str:
    """The value is never quoted, since it may be a secret."""
    path = tuple(key for _, key in _walk(table, error["loc"]))
    if error["type"] == "missing":
        return f"{locate((*path, error['loc'][-1]))}: this setting is required."
    if error["type"] in _UNKNOWN_KEY:
        schema = model.model_json_schema()
        known = [
            *_keys_at(schema, path[:-1], schema.get("$defs", {})),
            *(() if path[:-1] else also),
        ]
        return f"{locate(path)}: unknown key. {suggest(str(path[-1]), known)}"
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return f"{locate(path)}: {message.replace('an object', 'a table').rstrip('.')}."


def _keys_at(schema: Any, path: KeyPath, definitions: Json) -> Iterator[str]:
    if not isinstance(schema, dict):
        return
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for member in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from _keys_at(member, path, definitions)
    properties = schema.get("properties", {})
    if path:
        inner = properties.get(path[0]) or schema.get("items") or schema.get("additionalProperties")
        yield from _keys_at(inner, path[1:], definitions)
    else:
        yield from properties
