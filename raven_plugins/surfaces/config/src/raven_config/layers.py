"""The kernel's layers of settings, also where they are wrong."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any

from raven_config.editing import settings_path
from raven_config.keys import Key
from raven_kernel import REHEARSAL, VARIABLES, Config, ConfigError, Json, Raven, default_home

PROVIDERS_ONLY: Json = {"only": (), "services": {REHEARSAL: True}}


class Layers(Config):
    """Raises only if there is no `tree` to be had. `error` is what a run would stop at."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        """`options` are those of `Raven()`."""
        file = settings_path(options["config"]) if options.get("config") else None
        model = {"model": options["model"]} if options.get("model") else {}
        overrides = {**options.get("settings", {}), **model}
        self.error: ConfigError | None = None
        try:
            super().__init__(default_home(), file, overrides, options.get("profile"))
        except ConfigError as error:
            if not hasattr(self, "profile"):
                raise
            self.error = error

    def added_plugins(self, options: Mapping[str, Any]) -> list[object]:
        """Those of the profile and of the options, as `Raven(plugins=...)` takes them."""
        own = [
            self.file.parent / os.path.expanduser(each) if each.endswith(".py") else each
            for each in self.profile.plugins
        ]
        return [*own, *options["plugins"]]

    def layer(self, key: Key) -> str:
        source = self.source(key)
        if source in VARIABLES.values():
            return "variable"
        if source.startswith(str(self.file)):
            return "file" if source == str(self.file) else "profile"
        return "option"


def bare_raven(**options: Any) -> Raven:
    """A Raven that reads neither the file nor the variables, and so cannot stumble over them."""
    options |= {"config": os.devnull, "profile": None}
    with variables(dict.fromkeys(VARIABLES.values())):
        # In a context of its own, or it would change the language.
        return copy_context().run(Raven, **options)


@contextmanager
def variables(changes: Mapping[str, str | None]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in changes}
    _put(changes)
    try:
        yield
    finally:
        _put(before)


def _put(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
