"""Gathers settings from the file, the environment, a profile and the options. It never writes."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any, get_args

from raven_kernel.errors import ConfigError, suggest
from raven_kernel.language import LANGUAGE, Language, tr
from raven_kernel.messages import Json
from raven_kernel.settings import Model, Profile, Settings, Switches
from raven_kernel.validation import KeyPath, M, Untyped, validate

MAX_FILE_BYTES = 1_000_000
VARIABLES = {key: f"RAVEN_{key.upper()}" for key in ("model", "base_url", "api_key", "language")}
SWITCHES = tuple(Switches.model_fields)
Layer = Mapping[tuple[str, ...], tuple[str, Any]]


def default_home() -> Path:
    return Path(os.path.expanduser(os.environ.get("RAVEN_HOME") or "~/.raven")).resolve()


def stated_language() -> str:
    """For what is said before any Raven has read its settings."""
    stated = os.environ.get("RAVEN_LANGUAGE")
    with suppress(ConfigError):
        stated = stated or _parse(file := default_home() / "config.toml", _read(file)).get(
            "language"
        )
    return _language(stated)


class Config:
    """`overrides` maps dotted keys to values, and outranks all else.

    `content` stands in for the file's, to try an edit before it is saved. `tree` is the layers as
    one table, with each `${VARIABLE}` as it was written.
    """

    def __init__(
        self,
        home: Path,
        file: Path | None = None,
        overrides: Mapping[str, Any] | None = None,
        profile: str | None = None,
        content: bytes | None = None,
    ) -> None:
        self.file = file or home / "config.toml"
        if content is None:
            content = _read(self.file) if file or os.path.lexists(self.file) else b""
        self.tree = _parse(self.file, content)
        self._sources: dict[KeyPath, str] = {}
        named = {name: key for key, name in VARIABLES.items() if os.environ.get(name)}
        self._override({(key,): (name, Untyped(os.environ[name])) for name, key in named.items()})
        self.profile = Profile.model_construct() if profile is None else self._choose(profile)
        self._override(
            {
                split_key(key): ("options", Untyped(value) if isinstance(value, str) else value)
                for key, value in (overrides or {}).items()
            }
        )
        LANGUAGE.set(_language(self.tree.get("language")))
        # These tables wait until they are used: one that is not may name an unset variable.
        shapes: Json = {
            key: {name: {} if isinstance(each, dict) else each for name, each in tables.items()}
            for key in ("plugins", "profiles")
            if isinstance(tables := self.tree.get(key), dict)
        }
        self.settings = validate(Settings, self.tree | shapes, self.locate)

    def switches(self, plugin: str) -> Switches | None:
        if (table := self.tree.get("plugins", {}).get(plugin)) is None:
            return None
        own = {key: value for key, value in table.items() if key in SWITCHES}
        return validate(Switches, own, lambda path: self.locate(("plugins", plugin, *path)))

    def plugin_settings(self, plugin: str, model: type[M]) -> M:
        table = self.tree.get("plugins", {}).get(plugin, {})
        own = {key: value for key, value in table.items() if key not in SWITCHES}
        return validate(model, own, lambda path: self.locate(("plugins", plugin, *path)), SWITCHES)

    def source(self, path: KeyPath) -> str:
        """Where a key of `tree` was set: the file, a variable, a profile or the options."""
        prefixes = (path[:length] for length in range(len(path), 0, -1))
        return next((self._sources[p] for p in prefixes if p in self._sources), str(self.file))

    def locate(self, path: KeyPath) -> str:
        name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
        return f"{self.source(path)}: {name[1:]}"

    def _choose(self, name: str) -> Profile:
        tables = self.tree.get("profiles")
        if not (isinstance(tables, dict) and isinstance(table := tables.get(name), dict)):
            text = tr("{file} has no table [profiles.{name}].", file=self.file, name=name)
            raise ConfigError(f"{text} {suggest(name, tables if isinstance(tables, dict) else ())}")
        changes = table.get("set", {})
        shape: Json = table | ({"set": {}} if isinstance(changes, dict) else {})
        profile = validate(Profile, shape, lambda path: self.locate(("profiles", name, *path)))
        source = f"{self.file} [profiles.{name}.set]"
        self._override({path: (source, value) for path, value in _leaves(changes)})
        return profile

    def _override(self, layer: Layer) -> None:
        meant_for = key_destination(self.tree)
        for path, (source, value) in layer.items():
            table = self.tree
            for depth, key in enumerate(path[:-1], 1):
                if key not in table:
                    self._sources[path[:depth]] = source
                table = table.setdefault(key, {})
                if not isinstance(table, dict):
                    text = tr("{key} is not a table.", key=key)
                    raise ConfigError(f"{source}: {'.'.join(path)}: {text}")
            # An empty table only asks that there be one.
            if value != {} or path[-1] not in table:
                table[path[-1]], self._sources[path] = deepcopy(value), source
        # A key that was set for one vendor or address must not be sent to another.
        if meant_for and meant_for != key_destination(self.tree) and ("api_key",) not in layer:
            self.tree.pop("api_key", None)


def endpoint_for(name: str, peer: Model) -> Json:
    """What a model may take from a configured one. The address and the key go together or not at
    all, and only within a vendor, so that no key changes its endpoint."""
    own, other = ((e.partition("/")[0], key_destination({"model": e})) for e in (name, peer.model))
    alike = own == other if peer.model else bool(peer.base_url)
    return {key: getattr(peer, key) for key in ("base_url", "api_key", "timeout_seconds") if alike}


def key_destination(table: Json) -> str:
    """Where a table's `api_key` goes: its address, or else its vendor, also behind a router."""
    address = str(table.get("base_url") or "").strip().rstrip("/")
    return address or str(table.get("model") or "").removeprefix("litellm/").partition("/")[0]


def split_key(dotted: str) -> tuple[str, ...]:
    if not re.fullmatch(r'([\w-]+|"[^"]+")(\.([\w-]+|"[^"]+"))*', dotted):
        raise ConfigError(
            tr("{key!r} is not a setting's key. Write it like limits.iterations.", key=dotted)
        )
    return tuple(part.strip('"') for part in re.findall(r'"[^"]+"|[\w-]+', dotted))


def dotted_keys(table: Json) -> Json:
    """A nested table as the `settings` of a Raven."""
    return {".".join(path): value for path, value in _leaves(table)}


def _leaves(table: Json, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in table.items():
        if value and isinstance(value, dict):
            yield from _leaves(value, (*above, key))
        else:
            yield (*above, key), value


def _language(stated: object) -> str:
    return str(stated) if stated in get_args(Language) else "en"


def _read(file: Path) -> bytes:
    try:
        with file.open("rb") as opened:
            return opened.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(
            tr("{file}: cannot read it: {why}.", file=file, why=error.strerror)
        ) from None


def _parse(file: Path, content: bytes) -> Json:
    try:
        if len(content) <= MAX_FILE_BYTES:
            return tomllib.loads(content.decode("utf-8-sig"))
        why = tr("a settings file may hold {most:,} bytes at most.", most=MAX_FILE_BYTES)
    except UnicodeDecodeError:
        why = tr("it is not UTF-8 text. Save it as UTF-8.")
    except RecursionError:
        why = tr("its values nest too deeply.")
    except ValueError as error:  # a number of 5,000 digits is no TOMLDecodeError
        why = tr(
            'not valid TOML: {error}. Text needs straight quotes, as in key = "value"; '
            "a path with backslashes needs single ones.",
            error=error,
        )
    raise ConfigError(f"{file}: {why}")
