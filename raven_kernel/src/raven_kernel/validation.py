"""Checks a table of settings against a model, and says where it is wrong."""

import os
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, SecretStr, ValidationError
from pydantic_core import ErrorDetails, to_json

from raven_kernel.errors import ConfigError, suggest
from raven_kernel.language import phrase, tr
from raven_kernel.messages import Json
from raven_kernel.text import well_formed

M = TypeVar("M", bound=BaseModel)
KeyPath = tuple[str | int, ...]

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")
_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")
_COMMONEST = {
    "bool_type": phrase("must be a valid boolean."),
    "int_type": phrase("must be a valid integer."),
    "float_type": phrase("must be a valid number."),
    "string_type": phrase("must be a valid string."),
    **dict.fromkeys(("list_type", "tuple_type"), phrase("must be a valid array.")),
    **dict.fromkeys(("dict_type", "model_type"), phrase("must be a table.")),
    "greater_than": phrase("must be greater than {limit}."),
    "greater_than_equal": phrase("must be greater than or equal to {limit}."),
    "less_than": phrase("must be less than {limit}."),
    "less_than_equal": phrase("must be less than or equal to {limit}."),
}


class Untyped(str):
    """Text from the environment or the command line, which may stand for a number or a list."""


@dataclass(frozen=True)
class Fault:
    """`missing` is a required key, and `variable` one that is not set. No value is ever quoted."""

    key: KeyPath
    text: str
    kind: Literal["wrong", "missing", "variable"] = "wrong"


def validate(
    model: type[M], table: Json, locate: Callable[[KeyPath], str], also: tuple[str, ...] = ()
) -> M:
    """`locate` says where a key was set."""
    if isinstance(found := read_table(model, table, also), list):
        raise ConfigError("\n".join(f"{locate(each.key)}: {each.text}" for each in found))
    return found


def read_table(model: type[M], table: Json, also: tuple[str, ...] = ()) -> M | list[Fault]:
    """The settings, or all that is wrong. `also` names keys that the caller has taken out."""
    unset: dict[KeyPath, Fault] = {}
    table = _expand(table, (), unset)
    while True:
        try:
            # As JSON, a strict check still lets text be a path or an enum, and a list a tuple.
            settings = model.model_validate_json(to_json(table), strict=True, extra="forbid")
            return list(unset.values()) or settings
        except ValidationError as failure:
            errors = failure.errors()
        if not any([_retype(table, error) for error in errors]):  # noqa: C419 (no short cut)
            # pydantic counts only the good items of a tuple, and then finds it too short.
            errors = [e for e in errors if e["type"] != "too_short" or not _has_enough(e)]
            faults = dict.fromkeys(_describe(model, table, error, also) for error in errors)
            return [*unset.values(), *(each for each in faults if each.key not in unset)]


def _expand(value: Any, path: KeyPath, unset: dict[KeyPath, Fault]) -> Any:
    def variable(match: re.Match[str]) -> str:
        if match[1]:
            return match[0][1:]
        if match[2] not in os.environ:
            text = tr("the environment variable {name} is not set.", name=match[2])
            unset.setdefault(path, Fault(path, text, "variable"))
        return os.environ.get(match[2], match[0])

    match value:
        case dict():
            # In a table that is turned off, such as one MCP server's, a variable may be unset.
            noted = {} if value.get("enabled") is False else unset
            return {key: _expand(item, (*path, key), noted) for key, item in value.items()}
        case list():
            return [_expand(item, (*path, index), unset) for index, item in enumerate(value)]
        case SecretStr():
            return value.get_secret_value()  # as JSON, it would be a row of stars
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


def _has_enough(error: ErrorDetails) -> bool:
    return bool(len(error["input"]) >= error["ctx"]["min_length"])


def _retype(table: Json, error: ErrorDetails) -> bool:
    for holder, key in _walk(table, error["loc"]):
        if isinstance(holder[key], Untyped):
            with suppress(ValueError):
                holder[key] = tomllib.loads(f"value = {holder[key]}")["value"]
                return True
    return False


def _describe(
    model: type[BaseModel], table: Json, error: ErrorDetails, also: tuple[str, ...]
) -> Fault:
    path = tuple(key for _, key in _walk(table, error["loc"]))
    if error["type"] == "missing":
        return Fault((*path, error["loc"][-1]), tr("this setting is required."), "missing")
    if error["type"] in _UNKNOWN_KEY:
        schema = model.model_json_schema()
        known = [
            *_keys_at(schema, path[:-1], schema.get("$defs", {})),
            *(() if path[:-1] else also),
        ]
        return Fault(path, f"{tr('unknown key.')} {suggest(str(path[-1]), known)}")
    return Fault(path, _reworded(error))


def _reworded(error: ErrorDetails) -> str:
    if text := _COMMONEST.get(error["type"]):
        return tr(text, limit=error["msg"].rpartition(" ")[2])
    if error["type"] in ("literal_error", "enum"):
        others, _, last = error["ctx"]["expected"].rpartition(" or ")
        if others:
            return tr("must be {others} or {last}.", others=others, last=last)
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return tr("{text}.", text=message.replace("an object", "a table").rstrip(".。"))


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
