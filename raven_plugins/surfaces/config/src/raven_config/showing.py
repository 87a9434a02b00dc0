"""The settings in force: every layer, and the defaults beneath them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from raven_config.checking import faults
from raven_config.keys import VARIABLE, Key, dotted, find, table_at, within
from raven_config.known import SWITCHES, Known
from raven_config.layers import PROVIDERS_ONLY, Layers
from raven_config.masking import SECRET_NAME, is_secret, masked
from raven_config.values import typed
from raven_kernel import ConfigError, Json, Raven, with_raven


class InForce:
    def __init__(self, options: Json, dotted_key: str | None) -> None:
        self._options = options
        self._layers = layers = Layers(options)
        self._known = known = Known(
            plugins=layers.added_plugins(options), safe_mode=options["safe_mode"]
        )
        self.key = known.key(dotted_key) if dotted_key is not None else ()
        if find(layers.tree, self.key) is None:
            known.require(self.key)
            if self.key[:1] == ("plugins",) and len(self.key) > 1:
                self._require_plugin(str(self.key[1]))
        found = faults(known, layers.tree, self.key)
        if layers.error:
            top = faults(known, layers.tree, ("model",))
            if not top:
                raise layers.error
            if wrong := [each for each in top if each.kind != "variable"]:
                raise ConfigError("\n".join(f"{layers.source(e.key)}: {e}" for e in wrong))
        self.warnings = [
            f"{layers.source(each.key)}: {each}" for each in found if within(each.key, self.key)
        ]

    def value(self, reveal: bool) -> Any:
        """With its variables expanded, but for those that look like secrets."""
        value = self._expanded(self.key, self._whole(), reveal)
        return value if reveal else masked(self._known, self.key, value)

    def rows(self) -> Iterator[Json]:
        """One for each setting, with its variables as they are written."""
        for key, value in _leaves(self.key, masked(self._known, self.key, self._whole())):
            stated = find(self._layers.tree, key) is not None
            layer = self._layers.layer(key) if stated else "default"
            row = {"key": dotted(key), "value": value, "source": layer}
            if stated and layer != "option":
                profile = self._options["profile"]
                row["name"] = profile if layer == "profile" else self._layers.source(key)
            yield row

    def _whole(self) -> Any:
        tree, key = self._layers.tree, self.key
        if not tree.get("model") and key in ((), ("model",)):
            found = self._guessed_model()
            return found if key else self._filled((), tree) | {"model": found}
        if len(key) == 3 and key[0] == "plugins" and key[2] in SWITCHES:
            return self._switch(str(key[1]), str(key[2]))
        if key[:1] == ("plugins",) and len(key) > 1:
            return find(self._filled(key[:2], table_at(tree, *key[:2])), key[2:])
        return find(self._filled((), tree), key)

    def _filled(self, key: Key, value: Any) -> Any:
        if isinstance(value, list):
            return [self._filled((*key, n), each) for n, each in enumerate(value)]
        if isinstance(value, str) and self._layers.layer(key) in ("variable", "option"):
            return typed(self._known, key, str(value))
        if not isinstance(value, dict) or key[:1] == ("profiles",):
            return value
        if key == ("plugins",):
            if not within(key, self.key):
                return value
            on = (name for name in self._known.plugins if self._switch(name, "enabled"))
            tables = {name: self._filled((*key, name), table_at(value, name)) for name in on}
            return value | {name: table for name, table in tables.items() if table}
        defaults = {
            name: each.get("default")
            for shape in self._known.shapes(key)[:1]
            for name, each in shape.get("properties", {}).items()
            if "default" in each
        }
        return {name: self._filled((*key, name), each) for name, each in (defaults | value).items()}

    def _switch(self, name: str, switch: str) -> Any:
        table = find(self._layers.tree, ("plugins", name))
        plugin, profile = self._known.plugins.get(name), self._layers.profile
        if switch == "enabled" and name in self._options["without"]:
            return False
        if switch == "enabled" and name in (*self._options["plugins"], *profile.plugins):
            return True
        if switch == "enabled" and name in profile.without:
            return False
        if (stated := find(table, (switch,))) is not None or not plugin or switch == "uninstalled":
            return stated
        if switch == "enabled":
            return table is not None or not plugin.optional
        loads = self._known.model(name)
        return plugin.required or bool(loads and getattr(plugin.load(), "required", False))

    def _require_plugin(self, name: str) -> None:
        if find(self._layers.tree, ("plugins", name)) is None and name not in self._known.plugins:
            (fault,) = faults(self._known, {"plugins": {name: {}}}, self.key)
            raise ConfigError(str(fault))

    def _guessed_model(self) -> str | None:
        async def primary(raven: Raven) -> str:
            return raven.models.primary().model

        with suppress(ConfigError):
            options = self._options | PROVIDERS_ONLY
            return with_raven(primary, listener=None, **options)
        return None

    def _expanded(self, key: Key, value: Any, reveal: bool) -> Any:
        def expand(found: re.Match[str]) -> str:
            hidden = SECRET_NAME.search(found[1]) and not reveal
            return found[0] if hidden else os.environ.get(found[1], found[0])

        if isinstance(value, dict):
            return {k: self._expanded((*key, k), each, reveal) for k, each in value.items()}
        if isinstance(value, list):
            return [self._expanded((*key, n), each, reveal) for n, each in enumerate(value)]
        if not isinstance(value, str) or (not reveal and is_secret(self._known, key, value)):
            return value
        if "${" not in value:
            return value
        text = re.sub(r"\$(?=\$\{[A-Za-z_]\w*\})", "", VARIABLE.sub(expand, value))
        return typed(self._known, key, text) if self._known.types(key) - {None} else text


def _leaves(key: Key, value: Any) -> Iterator[tuple[Key, Any]]:
    if value and isinstance(value, dict):
        for name, each in value.items():
            yield from _leaves((*key, name), each)
    elif value and isinstance(value, list) and all(isinstance(each, dict) for each in value):
        for number, each in enumerate(value):
            yield from _leaves((*key, number), each)
    else:
        yield key, value
