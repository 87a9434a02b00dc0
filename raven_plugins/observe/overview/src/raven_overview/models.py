"""`raven models`."""

from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import click

from raven_kernel import (
    ConfigError,
    Json,
    Model,
    Provider,
    Raven,
    RavenError,
    json_option,
    phrase,
    print_json,
    print_table,
    raven_options,
    tr,
    visible,
    with_raven,
)

KEYS = {
    "settings": phrase("in the settings"),
    "environment": phrase("in the environment"),
    None: phrase("none"),
}
ROLES = {"primary": phrase("in force"), "fallback": phrase("fallback")}


@click.command()
@click.option("--probe", is_flag=True, help="Ask the endpoints for their windows and their models.")
@raven_options
@json_option
def models(probe: bool, options: dict[str, Any], as_json: bool) -> None:
    """Show the model in force, its fallbacks and the providers."""
    found = with_raven(partial(_survey, probe=probe), **options)
    if as_json:
        print_json(found)
        return
    if found["models"]:
        heads = (tr("MODEL"), tr("ROLE"), tr("PROVIDER"), tr("WINDOW"), tr("FROM"), tr("ADDRESS"))
        print_table([heads, *map(_row, found["models"])])
    if found["problem"]:
        click.echo(visible(found["problem"]))
    click.echo()
    keys = ((each["name"], tr(KEYS[each["key"]])) for each in found["providers"])
    print_table([(tr("PROVIDER"), tr("KEY")), *keys])
    if probe:
        _print_offers(found["models"])


async def _survey(raven: Raven, probe: bool) -> Json:
    settings, problem = raven.settings, None
    primary: Model = settings
    try:
        primary = raven.models.primary()
    except ConfigError as error:
        problem = str(error)
    chain = [("fallback", each, raven.config.source(("fallbacks",))) for each in settings.fallbacks]
    if primary.model:
        source = raven.config.source(("model",)) if settings.model else "environment"
        chain.insert(0, ("primary", primary, source))

    described, keyed = [], set()
    for role, model, source in chain:
        provider = None
        with suppress(ConfigError):
            provider = raven.models.provider(model)
        if provider and model.api_key:
            keyed.add(provider.name)
        entry = {
            "model": model.model,
            "role": role,
            "source": source,
            "provider": provider and provider.name,
            "address": model.base_url and _without_secrets(model.base_url),
            "window": model.context_window or (provider and await _window(provider, model, probe)),
        }
        described.append(entry | ({"offers": await _offers(provider, model)} if probe else {}))
    providers = [
        {
            "name": name,
            "key": "settings" if name in keyed else "environment" if e.default_model() else None,
        }
        for name, e in sorted(raven.models.providers.items())
    ]
    return {"models": described, "providers": providers, "problem": problem}


async def _window(provider: Provider, model: Model, probe: bool) -> int | None:
    with suppress(RavenError):
        return await provider.context_window(model) if probe else provider.known_window(model)
    return None


async def _offers(provider: Provider | None, model: Model) -> list[str]:
    with suppress(RavenError):
        return await provider.list_models(model) if provider else []
    return []


def _without_secrets(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _row(model: Json) -> tuple[object, ...]:
    named = {"environment": tr("a key in the environment"), "options": tr("the options")}
    return (
        model["model"],
        tr(ROLES[model["role"]]),
        model["provider"] or tr("none"),
        f"{model['window']:,}" if model["window"] else tr("unknown"),
        named.get(model["source"], model["source"]),
        model["address"] or "",
    )


def _print_offers(described: list[Json]) -> None:
    offers = {each["address"] or each["model"].split("/")[0]: each["offers"] for each in described}
    for address, names in offers.items():
        if names:
            text = tr("{address} offers:", address=address)
        else:
            text = tr("{address} gave no list. Check the address and the key.", address=address)
        click.echo(visible(f"\n{text}"))
        print_table(("", name) for name in names)
