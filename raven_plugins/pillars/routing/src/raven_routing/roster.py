"""Turns the names in the settings into models."""

import re
from collections.abc import Iterable
from functools import cached_property

from raven_kernel import Config, ConfigError, Json, Model, Raven, endpoint_for, suggest, tr
from raven_routing.settings import Settings, listed


class Roster:
    """Whatever it gives is served by a provider. Anything else raises a `ConfigError`."""

    def __init__(self, raven: Raven, settings: Settings) -> None:
        self._raven = raven
        self._named: dict[str, Model] = {}
        self.known: dict[str, Model] = {}
        """Each model that has been asked for, by its `label`."""
        self.overruled = raven.config.source(("model",)) == "options"
        """Whether the person has named a model for this run."""
        for name, each in settings.models.items():
            place = self.place("models", name)
            self._named[name] = self.known[name] = (
                self._served(each, place) if isinstance(each, Model) else self._short(each, place)
            )

    def place(self, *path: str | int) -> str:
        return self._raven.config.locate(("plugins", "routing", *path))

    def find(self, names: str | list[str], place: str) -> list[Model]:
        for name in listed(names):
            if name not in self.known:
                self.known[name] = self._short(name, place)
        return [self.known[name] for name in listed(names)]

    def label(self, model: Model) -> str:
        """What the person calls it."""
        return next((name for name, each in self._named.items() if each == model), model.model)

    @cached_property
    def configured(self) -> list[Model]:
        """The configured model and its fallbacks. With `purposes.main`, there need be none."""
        settings = self._raven.settings
        try:
            return [self._raven.models.primary(), *settings.fallbacks]
        except ConfigError:
            if settings.model:
                raise
            return list(settings.fallbacks)

    def stand_in(self, main: list[Model]) -> None:
        """Where no model is configured, these are, so side jobs and commands have one too."""
        raven = self._raven
        if main and not raven.settings.model and self.configured == list(raven.settings.fallbacks):
            model, *fallbacks = self.configured = distinct([*main, *self.configured])
            fields = {key: getattr(model, key) for key in Model.model_fields}
            raven.settings = raven.settings.model_copy(
                update=fields | {"fallbacks": tuple(fallbacks)}
            )

    def _short(self, name: str, place: str) -> Model:
        if not re.fullmatch(r"[\w.-]+/.+", name):
            text = tr(
                "{name!r} is neither PROVIDER/MODEL nor a name under `models`. {hint}",
                name=name,
                hint=suggest(name, self._named) if self._named else "",
            )
            raise ConfigError(f"{place}: {text}".rstrip())
        peer = self._peer
        whole: Json = {key: getattr(peer, key) for key in Model.model_fields}
        fields = whole if name == peer.model else endpoint_for(name, peer)
        fields["model"] = name
        return self._served(Model.model_construct(**fields), place)

    @cached_property
    def _peer(self) -> Model:
        """The configured model as it is without `-m`, which must not move the routed ones."""
        raven, config = self._raven, self._raven.config
        stated = config.source(("base_url",)) not in (str(config.file), "RAVEN_BASE_URL")
        if self.overruled and not stated:
            file = config.file if config.file.exists() else None
            plain = Config(raven.home, file, {"language": raven.settings.language}).settings
            if plain.model:
                return plain
        return raven.settings

    def _served(self, model: Model, place: str) -> Model:
        try:
            self._raven.models.provider(model)
        except ConfigError as error:
            raise ConfigError(f"{place}: {error}") from None
        return model


def distinct(models: Iterable[Model]) -> list[Model]:
    """A second key for the same model is worth another try; other settings are not."""
    found: dict[object, Model] = {}
    for model in models:
        found.setdefault((model.model, model.base_url, model.api_key), model)
    return list(found.values())
