"""Mends a server's JSON schemas, since one bad schema makes an endpoint refuse every request."""

import json
from typing import Any
from urllib.parse import unquote

from raven_kernel import Json

MAX_DEPTH = 32
MAX_BYTES = 100_000
TYPES = {
    **{
        name: name for name in ("object", "array", "string", "number", "integer", "boolean", "null")
    },
    "dict": "object",
    "list": "array",
    "str": "string",
    "float": "number",
    "int": "integer",
    "bool": "boolean",
}
UNIONS = ("allOf", "anyOf", "oneOf")
ONE_SCHEMA = (
    "items",
    "additionalProperties",
    "propertyNames",
    "contains",
    "not",
    "if",
    "then",
    "else",
)
NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
# A keyword with a value of another kind says nothing usable, and is dropped.
KINDS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("description", "title", "format", "pattern", "$ref"), (str,)),
    **dict.fromkeys(("enum", "required", "examples", "prefixItems", *UNIONS), (list,)),
    **dict.fromkeys(NAMED_SCHEMAS, (dict,)),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), (int, float)),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), (int,)),
    "multipleOf": (int, float),
    "uniqueItems": (bool,),
    "$schema": (),
}


def repaired(schema: Any) -> Json:
    """A schema of type "object" that strict endpoints take. `ValueError` says why there is none."""
    if not isinstance(schema, dict | None):
        raise ValueError("its schema is not a JSON object")
    root = _mend(schema or {}, 0)
    if "object" not in _listed(root.get("type", "object")):
        raise ValueError("its arguments are not an object")
    root = _flattened(root, root, 0)
    if len(json.dumps(root, allow_nan=False)) > MAX_BYTES:
        raise ValueError(f"its schema has more than {MAX_BYTES:,} bytes")
    _check_references(root)
    return root


def _mend(node: Any, depth: int) -> Json:
    if depth > MAX_DEPTH:
        raise ValueError(f"its schema nests more than {MAX_DEPTH} deep")
    if not isinstance(node, dict):
        node = {"type": node} if isinstance(node, str) else {}
    mended = {k: v for k, v in node.items() if k not in KINDS or type(v) in KINDS[k]}
    names = (TYPES.get(str(each).lower()) for each in _listed(mended.pop("type", [])))
    if types := list(dict.fromkeys(filter(None, names))):
        mended = {"type": types[0] if len(types) == 1 else types, **mended}
    if "array" in types and not isinstance(mended.get("items"), dict | str):
        mended["items"] = {}
    for key, value in list(mended.items()):
        if key in ONE_SCHEMA and not isinstance(value, bool):
            mended[key] = _mend(value, depth + 1)
        elif key in NAMED_SCHEMAS:
            mended[key] = {name: _mend(each, depth + 1) for name, each in value.items()}
        elif key in (*UNIONS, "prefixItems"):
            mended[key] = [_mend(each, depth + 1) for each in value]
        elif key == "required":
            mended[key] = list(dict.fromkeys(each for each in value if isinstance(each, str)))
        if mended[key] == [] and key in KINDS:
            del mended[key]
    return mended


def _flattened(node: Json, root: Json, depth: int) -> Json:
    """Vendors refuse a union or a reference at the top, so their properties are gathered."""
    if depth > 3:
        raise ValueError("its schema nests too many unions at the top")
    dropped = (*UNIONS, "$ref", "enum", "not", "type")
    flat = {"type": "object", **{k: v for k, v in node.items() if k not in dropped}}
    binding = [*node.get("allOf", ()), *([_target(node["$ref"], root)] if "$ref" in node else ())]
    optional = [*node.get("anyOf", ()), *node.get("oneOf", ())]
    properties, required = dict(node.get("properties", {})), list(node.get("required", ()))
    for index, branch in enumerate([*binding, *optional]):
        inner = _flattened(_mend(branch, 0), root, depth + 1)
        for name, each in inner["properties"].items():
            known = properties.setdefault(name, each)
            if known != each:
                properties[name] = {"anyOf" if index >= len(binding) else "allOf": [known, each]}
        required += inner.get("required", ()) if index < len(binding) else ()
    properties |= {name: {} for name in required if name not in properties}
    return (
        flat
        | {"properties": properties}
        | ({"required": list(dict.fromkeys(required))} if required else {})
    )


def _check_references(root: Json) -> None:
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if "$ref" in node:
            _target(node["$ref"], root)
        waiting += [node[key] for key in ONE_SCHEMA if isinstance(node.get(key), dict)]
        waiting += [each for key in NAMED_SCHEMAS for each in node.get(key, {}).values()]
        waiting += [each for key in (*UNIONS, "prefixItems") for each in node.get(key, ())]


def _target(reference: str, root: Json) -> Json:
    start, *steps = unquote(reference).split("/")
    node: Any = root if start == "#" else None
    try:
        for step in steps:
            node = node[
                int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")
            ]
    except (LookupError, TypeError, ValueError):
        node = None
    if not isinstance(node, dict):
        raise ValueError(f"its schema refers to {reference[:80]!r}, which it does not hold")
    return node


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
