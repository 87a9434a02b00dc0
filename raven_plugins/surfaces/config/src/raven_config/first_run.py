"""Chooses a model, proves it, and only then writes it down."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import click

from raven_config.changing import remarks
from raven_config.command import tell
from raven_config.editing import SettingsFile, editing
from raven_config.keys import VARIABLE
from raven_config.layers import PROVIDERS_ONLY
from raven_config.masking import masked_text
from raven_config.proving import ALONE, loopback_host, prove
from raven_config.servers import loaded_window, local_address, models_at
from raven_kernel import (
    VARIABLES,
    ConfigError,
    Json,
    ModelError,
    Raven,
    RavenError,
    key_destination,
    tr,
    visible,
    with_raven,
)

EMBEDDED = "local/default"
Servers = Mapping[str, tuple[str, int]]


@dataclass(frozen=True)
class Choice:
    """Each as it would be written. `why` says where it was found."""

    model: str
    base_url: str = ""
    api_key: str = ""
    why: str = ""

    @property
    def destination(self) -> str:
        return key_destination(vars(self))

    def __str__(self) -> str:
        place = f" ({masked_text(self.base_url)})" if self.base_url else ""
        return visible(self.model + place)


class FirstRun:
    def __init__(self, path: Path, language: str | None, asks: bool) -> None:
        self._path, self._asks = path, asks
        self._language = {"language": language} if language else {}
        self._stored = SettingsFile(path).tree
        self._given = {k: value for k, name in VARIABLES.items() if (value := os.environ.get(name))}
        self._vendors, self._has_embedded = with_raven(_offers, **self._options(Choice("")))

    def run(self, model: str | None, base_url: str | None, servers: Servers) -> None:
        if model:
            choices = [self._named(model, base_url)]
        else:
            choices = self._served_at(base_url) if base_url else self._found(servers)
        while True:
            choice = self._pick(choices) if self._asks and not model else choices[0]
            choice = self._with_its_key(choice, named=bool(model or base_url))
            self._may_drop_key(choice)
            try:
                choice = self._proved(choice)
                break
            except RavenError as error:
                if model or not self._asks:
                    tell([tr("Nothing was changed.")])
                    raise
                tell([str(error)])
        self._save(choice)

    def _current(self) -> Json:
        """An address in the environment may hold a password, so it is named and not copied."""
        address = {"base_url": "${RAVEN_BASE_URL}"} if self._is_private_address() else {}
        return self._stored | self._given | address

    def _is_private_address(self) -> bool:
        address = self._given.get("base_url", "")
        return masked_text(address) != address

    def _named(self, model: str, base_url: str | None) -> Choice:
        """Another model of the same provider stays at the address that is set."""
        current = self._current()
        same = str(current.get("model", model)).partition("/")[0] == model.partition("/")[0]
        kept = str(current.get("base_url", "")) if same else ""
        return Choice(model, kept if base_url is None else base_url.strip().rstrip("/"))

    def _served_at(self, url: str) -> list[Choice]:
        url = url.strip().rstrip("/")
        names = models_at([url])[0] if loopback_host(url) else []
        if not (names or self._asks):
            raise ConfigError(tr("Name the model at that address too, as in -m openai/MODEL."))
        return [Choice(f"openai/{name}", url) for name in names] or [self._described(url)]

    def _found(self, servers: Servers) -> list[Choice]:
        current, choices = self._current(), []
        if model := current.get("model"):
            choices.append(Choice(str(model), str(current.get("base_url", "")), why=tr("set now")))
        elif current.get("base_url"):
            return self._served_at(str(current["base_url"]))
        elif current.get("api_key") and not self._asks:
            raise ConfigError(tr("A key is set, but not whose it is. Name the model with -m."))
        choices += [Choice(name, why=tr("its key is in the environment")) for name in self._vendors]
        if choices and not self._asks:
            return choices
        urls = {}
        for name, (host, port) in servers.items():
            if url := local_address(host, port):
                urls[name] = url
            else:
                text = tr("{name} is not on this machine. To use it, give --base-url.", name=name)
                tell([text])
        for (name, url), models in zip(urls.items(), models_at([*urls.values()]), strict=True):
            choices += [Choice(f"openai/{each}", url, why=name) for each in models]
        if self._asks and self._has_embedded:
            choices.append(Choice(EMBEDDED, why=tr("small; needs no key; downloads a few GB")))
        if not (choices or self._asks):
            raise ConfigError(
                tr(
                    "No model was found. Set a vendor's key, such as ANTHROPIC_API_KEY, start "
                    "Ollama, llama.cpp or LM Studio, or name a model with -m."
                )
            )
        return [each for n, each in enumerate(choices) if str(each) not in map(str, choices[:n])]

    def _pick(self, choices: list[Choice]) -> Choice:
        for number, choice in enumerate(choices, 1):
            click.echo(f"{number:3}. {choice}  {choice.why}".rstrip())
        click.echo(f"{len(choices) + 1:3}. {tr('another model')}")
        # A download starts only if it is asked for.
        first = 1 if choices and choices[0].model != EMBEDDED else len(choices) + 1
        picked: int = click.prompt(tr("Which"), first, type=click.IntRange(1, len(choices) + 1))
        return choices[picked - 1] if picked <= len(choices) else self._described("")

    def _described(self, url: str) -> Choice:
        model = click.prompt(tr("Model, as PROVIDER/MODEL (a compatible server's is openai/MODEL)"))
        url = url or click.prompt(
            tr("Address (empty for the vendor's own)"), "", show_default=False
        )
        return Choice(model.strip(), url.strip().rstrip("/"))

    def _with_its_key(self, choice: Choice, named: bool) -> Choice:
        """A key is tried only where it was meant to go."""
        if "api_key" in self._given:
            meant_for = key_destination(self._current())
            tied = self._given.keys() & {"model", "base_url"}
            if meant_for == choice.destination or (named and not tied):
                return replace(choice, api_key="${RAVEN_API_KEY}")
        if self._stored_key_fits(choice, named):
            return replace(choice, api_key=str(self._stored.get("api_key", "")))
        return choice

    def _stored_key_fits(self, choice: Choice, named: bool) -> bool:
        meant_for = key_destination(self._stored)
        return meant_for == choice.destination or (named and not meant_for)

    def _may_drop_key(self, choice: Choice) -> None:
        """The file may hold the only copy of a key."""
        key = str(self._stored.get("api_key", ""))
        if not key or key == choice.api_key or VARIABLE.fullmatch(key):
            return
        if key_destination(self._stored) == choice.destination:
            return
        text = tr("The api_key in {file} is not for this model.", file=self._path)
        if not self._asks:
            raise ConfigError(f"{text} {tr('Remove it first: raven config unset api_key')}")
        click.confirm(f"{text} {tr('Remove it once this one works?')}", abort=True)

    def _proved(self, choice: Choice) -> Choice:
        async def call(raven: Raven) -> None:
            await prove(raven, raven.models.primary())

        while True:
            click.echo(tr("Trying {model} ...", model=choice))
            try:
                with_raven(call, **self._options(choice))
                return choice
            except ModelError as error:
                if not (self._asks and error.kind == "auth"):
                    raise
                tell([str(error)])
                question = tr("Its key (not shown; empty to go back)")
                if not (key := click.prompt(question, "", hide_input=True, show_default=False)):
                    raise RavenError(tr("No key was given.")) from None
                choice = replace(choice, api_key=_by_name(key.strip()))

    def _save(self, choice: Choice) -> None:
        changes: Json = {"model": choice.model, "base_url": choice.base_url, **self._language}
        if choice.api_key != "${RAVEN_API_KEY}":
            changes["api_key"] = choice.api_key
        elif not self._stored_key_fits(choice, named=False):
            changes["api_key"] = ""
        stated = self._stored.get("model") == choice.model and "context_window" in self._stored
        can_ask = loopback_host(choice.base_url) and not stated
        if can_ask and (size := loaded_window(choice.base_url, choice.model.partition("/")[2])):
            changes["context_window"] = size
        with editing(self._path) as file:
            for key, value in changes.items():
                if not value:
                    file.unset([key])
                elif file.tree.get(key) != value:
                    file.set([key], value)
        click.echo(tr("It works, and is saved in {file}.", file=self._path))
        if "api_key" in self._stored and "api_key" not in file.tree:
            tell([tr("The old model's api_key was removed.")])
        differing = [key for key, value in changes.items() if self._given.get(key) != value]
        tell(remarks(self._stored, file.tree, [(key,) for key in differing]))
        click.echo(tr("To start, run: raven run"))

    def _options(self, choice: Choice) -> Json:
        own = {"base_url": choice.base_url, "api_key": choice.api_key}
        # Any name will do while the providers are only asked what they have.
        return {
            "model": choice.model or EMBEDDED,
            "config": self._path if self._path.exists() else os.devnull,
            **PROVIDERS_ONLY,
            "settings": {**ALONE, **own, **self._language},
        }


async def _offers(raven: Raven) -> tuple[list[str], bool]:
    providers = sorted(raven.models.providers.values(), key=lambda each: each.universal)
    keyed = [name for each in providers if (name := each.default_model())]
    return keyed, EMBEDDED.partition("/")[0] in raven.models.providers


def _by_name(key: str) -> str:
    """A key that the environment has is not stored."""
    names = (f"${{{name}}}" for name, value in os.environ.items() if value.strip() == key)
    return next(filter(VARIABLE.fullmatch, names), key) if len(key) >= 8 else key
