"""Gathers settings from the file, the environment and the options. It never writes."""

import os
import re
import tomllib
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from raven_kernel.errors import ConfigError
from raven_kernel.messages import Json
from raven_kernel.settings import Settings, Switches
from raven_kernel.validation import KeyPath, M, Untyped, validate

MAX_FILE_BYTES = 1_000_000
VARIABLES = {"RAVEN_MODEL": "model", "RAVEN_BASE_URL": "base_url", "RAVEN_API_KEY": "api_key"}
SWITCHES = tuple(Switches.model_fields)


def default_home() -> Path:
    return Path(os.path.expanduser(os.environ.get("RAVEN_HOME") or "~/.raven")).resolve()


class Config:
    """`overrides` maps dotted keys to values, and outranks the environment and the file."""

    def __init__(self, home: Path, file: Path | None, overrides: Mapping[str, Any]) -> None:
        self.file = file or home / "config.toml"
        self._tree = _read(self.file) if file or os.path.lexists(self.file) else {}
        self._sources: dict[KeyPath, str] = {}
        self._override(
            {
                key: (name, os.environ[name])
                for name, key in VARIABLES.items()
                if os.environ.get(name)
            }
        )
        self._override({key: ("options", value) for key, value in overrides.items()})

        # A plugin's table waits for its plugin: one that is off may name an unset variable.
        tables = self._tree.get("plugins", {})
        if isinstance(tables, dict):
            shapes: Json = {name: {} if isinstance(t, dict) else t for name, t in tables.items()}
            self._tables: dict[str, Json] = tables
            self._tree["plugins"] = shapes
        self.settings = validate(Settings, self._tree, self.locate)

    def switches(self, plugin: str) -> Switches | None:
        if (table := self._tables.get(plugin)) is None:
            return None
        own = {key: value for key, value in table.items() if key in SWITCHES}
        return validate(Switches, own, lambda path: self.locate(("plugins", plugin, *path)))

    def plugin_settings(self, plugin: str, model: type[M]) -> M:
        table = self._tables.get(plugin, {})
        own = {key: value for key, value in table.items() if key not in SWITCHES}
        return validate(model, own, lambda path: self.locate(("plugins", plugin, *path)), SWITCHES)

    def locate(self, path: KeyPath) -> str:
        """Where a key was set, and its full name."""
        prefixes = (path[:length] for length in range(len(path), 0, -1))
        source = next(
            (self._sources[each] for each in prefixes if each in self._sources), self.file
        )
        name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
        return f"{source}: {name[1:]}"

    def _override(self, layer: Mapping[str, tuple[str, Any]]) -> None:
        meant_for = self._destination()
        for dotted, (source, value) in layer.items():
            *parents, last = path = _split(dotted)
            table = self._tree
            for depth, key in enumerate(parents, 1):
                if key not in table:
                    self._sources[path[:depth]] = source
                table = table.setdefault(key, {})
                if not isinstance(table, dict):
                    raise ConfigError(f"{source}: {dotted}: {key} is not a table.")
            table[last] = Untyped(value) if isinstance(value, str) else deepcopy(value)
            self._sources[path] = source
        # A key that was set for one vendor or address must not be sent to another.
        if meant_for and meant_for != self._destination() and "api_key" not in layer:
            self._tree.pop("api_key", None)

    def _destination(self) -> str:
        address = str(self._tree.get("base_url", "")).rstrip("/")
        return address or str(self._tree.get("model", "")).partition("/")[0]


def _split(dotted: str) -> tuple[str, ...]:
    if not re.fullmatch(r'([\w-]+|"[^"]+")(\.([\w-]+|"[^"]+"))*', dotted):
        raise ConfigError(f"{dotted!r} is not a setting's key. Write it like limits.iterations.")
    return tuple(part.strip('"') for part in re.findall(r'"[^"]+"|[\w-]+', dotted))


def _read(file: Path) -> Json:
    try:
        with file.open("rb") as opened:
            content = opened.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ConfigError(f"{file}: a settings file may hold {MAX_FILE_BYTES:,} bytes at most.")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{file}: cannot read it: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{file}: it is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise ConfigError(f"{file}: its values nest too deeply.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(
            f'{file}: not valid TOML: {error}. Text needs straight quotes, as in key = "value"; '
            "a path with backslashes needs single ones."
        ) from None
