"""Which settings there are. A plugin is imported only when its table is asked about."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from typing import Any

from pydantic import BaseModel, create_model
from pydantic.json_schema import GenerateJsonSchema

from raven_config.keys import Key, dotted
from raven_config.layers import bare_raven
from raven_kernel import ConfigError, Json, split_key, suggest, tr

SWITCHES = {name: {"type": "boolean"} for name in ("enabled", "required", "uninstalled")}


class Known:
    """A shape is a JSON Schema. The empty one stands for a place that takes anything."""

    def __init__(self, **options: Any) -> None:
        self.raven = bare_raven(workspace="/", **options)
        self.plugins = self.raven.plugins
        self.top: type[BaseModel] = type(self.raven.settings)
        self.profile: type[BaseModel] = type(self.raven.config.profile)
        self._models: dict[str, type[BaseModel] | None] = {}
        self._root = self.top.model_json_schema(schema_generator=_AsTheKernelReads)
        self._root["$defs"][self.profile.__name__]["properties"]["set"] = {"$ref": "#"}
        self._tables: Json = self._root["properties"]["plugins"]
        self._tables["properties"] = {}
        self._tables["additionalProperties"] = {"type": "object", "properties": SWITCHES}

    def model(self, plugin: str) -> type[BaseModel] | None:
        """`None` if the plugin is not installed, or cannot be loaded."""
        if plugin not in self._models:
            self._models[plugin] = None
            if plugin in self.plugins and not self.plugins[plugin].left_out:
                # `raven doctor` says why one does not load.
                with suppress(Exception, SystemExit), redirect_stdout(sys.stderr):
                    self._load(plugin)
        return self._models[plugin]

    def schema(self) -> Json:
        for name in self.plugins:
            self.model(name)
        return {"$schema": GenerateJsonSchema.schema_dialect, **self._root}

    def shapes(self, key: Key) -> list[Json]:
        """Those that the setting may have: none, if there is no such setting."""
        shapes = [self._root]
        for depth, part in enumerate(key):
            if any(shape is self._tables for shape in shapes):
                if key[depth + 1 :] and key[depth + 1] in SWITCHES:
                    return [] if key[depth + 2 :] else [SWITCHES[str(key[depth + 1])]]
                self.model(str(part))
            shapes = [each for shape in shapes for each in self._choices(_inside(shape, part))]
        return shapes

    def names(self, key: Key) -> list[str]:
        """The keys that a table is known to take."""
        shapes = self.shapes(key)
        if any(shape is self._tables for shape in shapes):
            return list(self.plugins)
        return [name for shape in shapes for name in shape.get("properties", ())]

    def types(self, key: Key) -> set[str | None]:
        return {shape.get("type") for shape in self.shapes(key)}

    def key(self, text: str) -> Key:
        key: Key = ()
        for part in split_key(text):
            counts = part.isdecimal() and len(part) < 10 and "array" in self.types(key)
            key += (int(part) if counts else part,)
        return key

    def require(self, key: Key) -> None:
        if self.shapes(key):
            return
        wrong = next(n for n in range(len(key)) if not self.shapes(key[: n + 1]))
        if names := self.names(above := key[:wrong]):
            hint = suggest(str(key[wrong]), names)
        elif "array" in self.types(above):
            hint = tr("A list's entries have numbers, as in {key}.", key=dotted((*above, 0)))
        else:
            hint = tr("{key} is not a table.", key=dotted(above))
        text = tr("There is no setting {key}.", key=dotted(key[: wrong + 1]))
        raise ConfigError(f"{text} {hint}")

    def _load(self, plugin: str) -> None:
        module = self.plugins[plugin].load()
        if full := getattr(module, "full_settings", None):
            model = full()
        else:
            model = getattr(module, "Settings", None) or create_model("Settings")
        schema = model.model_json_schema(
            ref_template=f"#/$defs/{plugin}.{{model}}", schema_generator=_AsTheKernelReads
        )
        self._root["$defs"] |= {f"{plugin}.{k}": v for k, v in schema.pop("$defs", {}).items()}
        schema = next(self._choices(schema))
        own = schema.get("properties", {})
        self._tables["properties"][plugin] = schema | {"properties": own | SWITCHES}
        self._models[plugin] = model

    def _choices(self, shape: Json | None) -> Iterator[Json]:
        if shape is None or shape.get("type") == "null":
            return
        if members := shape.get("anyOf") or shape.get("oneOf"):
            for member in members:
                yield from self._choices(member)
        elif shape.get("$ref") == "#":
            yield self._root
        elif "$ref" in shape:
            yield from self._choices(self._root["$defs"][shape["$ref"].rpartition("/")[2]])
        else:
            yield shape


def _inside(shape: Json, part: str | int) -> Json | None:
    if "type" not in shape:
        return {}
    if isinstance(part, int):
        return shape.get("items", {}) if shape["type"] == "array" else None
    if shape["type"] != "object":
        return None
    patterns = shape.get("patternProperties", {}).values()
    other = next(iter(patterns), shape.get("additionalProperties", True))
    found = shape.get("properties", {}).get(part, other)
    return found if isinstance(found, dict) else {} if found else None


class _AsTheKernelReads(GenerateJsonSchema):
    """No table takes an unknown key, and each default is stated."""

    def model_schema(self, schema: Any) -> Json:
        return super().model_schema(schema) | {"additionalProperties": False}

    def get_default_value(self, schema: Any) -> Any:
        if "default_factory" in schema and not schema.get("default_factory_takes_data"):
            return schema["default_factory"]()
        return super().get_default_value(schema)

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Json:
        return {}

    def emit_warning(self, kind: Any, detail: str) -> None:
        pass
