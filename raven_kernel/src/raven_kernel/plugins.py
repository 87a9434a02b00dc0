"""Finds plugins: entry points, files in the home folder, and what the caller names."""

import importlib.util
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

from importlib_metadata import Distribution, EntryPoints, entry_points, version

from raven_kernel.errors import ConfigError, RavenError
from raven_kernel.language import tr
from raven_kernel.services import Service


@dataclass(eq=False)
class Plugin:
    """A plugin and its state. `module` is `None` until it has been imported.

    `seconds` is what its import and its start took. `parts` names what it registered, by kind:
    hooks, services, providers, channels and slash_commands. The tool registry knows its tools.
    """

    name: str
    source: str
    load: Callable[[], object] = field(repr=False)
    optional: bool = False
    state: Literal["on", "off", "failed"] = "off"
    error: str | None = None
    required: bool = False
    module: Any = None
    settings: Any = field(default=None, repr=False)
    distribution: Distribution | None = field(default=None, repr=False)
    left_out: bool = False
    lateness: int = 0
    seconds: float = 0
    parts: dict[str, list[str]] = field(default_factory=dict)

    def declared(self, name: str) -> list[Any]:
        value = getattr(self.module, name, ())
        return list(value) if isinstance(value, list | tuple | set) else [value]

    def flag(self, name: str) -> bool:
        """A declaration that is true, false, or a function of the plugin's settings."""
        value = getattr(self.module, name, False)
        try:
            return bool(value(self.settings) if callable(value) else value)
        except Exception:
            return True  # each flag is a precaution

    @property
    def provides(self) -> list[Service[Any]]:
        return self.declared("provides") + self.declared("provides_default")

    @property
    def ships_with_raven(self) -> bool:
        """No index can serve our version, so a stranger's package does not have it by chance."""
        return self.distribution is not None and self.distribution.version == _own_version()


@cache
def installed() -> EntryPoints:
    """The entry points of Raven's groups. One scan serves them all."""
    return EntryPoints(each for each in entry_points() if each.group.startswith("raven."))


def discover(
    home: Path, extra: Iterable[object], safe_mode: bool
) -> tuple[dict[str, Plugin], list[str]]:
    """Every known plugin by name, and the names of the extra ones. Nothing is imported."""
    found: dict[str, Plugin] = {}

    def add(plugin: Plugin, trusted: bool = False) -> str:
        plugin.left_out = safe_mode and not (trusted or plugin.ships_with_raven)
        known = found.setdefault(plugin.name, plugin)
        if known.left_out and not plugin.left_out:
            found[plugin.name] = plugin
        elif known.source != plugin.source and not plugin.left_out:
            known.load = partial(_refuse_twins, known.source, plugin.source)
        return plugin.name

    for entry in sorted(installed(), key=lambda entry: entry.name):
        if entry.group in ("raven.plugins", "raven.optional"):
            load = partial(_instance, entry.load)
            plugin = Plugin(entry.name, entry.value, load, distribution=entry.dist)
            plugin.optional = entry.group == "raven.optional"
            # Marked in the entry point, it is known to be required even if its import fails.
            plugin.required = "[" in entry.value and "required" in entry.extras
            add(plugin)
    for file in sorted((home / "plugins").glob("[!_.]*.py")):
        add(_from_file(file))

    names = []
    for each in extra:
        if isinstance(each, os.PathLike) or (isinstance(each, str) and each.endswith(".py")):
            if not (file := Path(os.path.expanduser(each))).is_file():
                raise ConfigError(tr("There is no plugin file {file}.", file=file))
            names.append(add(_from_file(file)))
        else:
            names.append(each if isinstance(each, str) else add(_from_object(each), trusted=True))
    return found, names


def name_of(plugin: object) -> str:
    """Of a plugin that is given by name, by file or as an object."""
    if isinstance(plugin, os.PathLike) or (isinstance(plugin, str) and plugin.endswith(".py")):
        return Path(plugin).stem
    if isinstance(plugin, str):
        return plugin
    return str(getattr(plugin, "name", None) or getattr(plugin, "__name__", type(plugin).__name__))


@cache
def _own_version() -> str:
    return version("raven-kernel")


def _from_object(plugin: object) -> Plugin:
    source = f"an object at {id(plugin):#x}"
    return Plugin(name_of(plugin), source, partial(_instance, lambda: plugin))


def _instance(load: Callable[[], object]) -> object:
    """A class gives each Raven an object of its own."""
    return found() if isinstance(found := load(), type) else found


def _from_file(file: Path) -> Plugin:
    return Plugin(file.stem, str(file.resolve()), partial(_import_file, file))


def _import_file(file: Path) -> object:
    """A fresh module each time, so that two Ravens share no state through it."""
    name = f"raven_file_plugin_{file.stem.replace('.', '_')}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Compiled each time: cached bytecode misses an edit that is made within the same second.
    exec(compile(file.read_bytes(), str(file), "exec", dont_inherit=True), vars(module))
    return module


def _refuse_twins(first: str, second: str) -> object:
    raise RavenError(
        tr("{one} and {other} both have this name. Rename or remove one.", one=first, other=second)
    )
