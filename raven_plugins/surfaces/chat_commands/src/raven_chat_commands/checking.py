"""Finds the model that a typed name means, or says what is wrong with the name."""

import re

from raven_chat_commands.choices import configured, model_named, shown
from raven_kernel import ConfigError, Model, ModelError, Raven, Turn, nearest, suggest, tr

LONGEST = 300
MISSPELT_AT = 0.75
# What a vendor lists after a name that it also takes alone: a date, or a tag.
EDITION = r"(-\d{8}|-\d{4}-\d\d-\d\d|:latest)?"


async def understand(typed: str, turn: Turn) -> tuple[str, Model, bool]:
    """The model's full name, the model, and whether it is known to exist."""
    raven, known = turn.raven, configured(turn.raven)
    # A router takes an address in place of a name, and would send a key there.
    if len(typed) > LONGEST or "://" in typed or not typed.isprintable():
        raise ConfigError(tr("Write /model PROVIDER/MODEL. An address belongs in the settings."))
    spellings = [(name, name) for name in known]
    spellings += [
        (spelt, name) for name, each in known.items() for spelt in (each.model, each.name)
    ]
    for spelt, name in spellings:
        if spelt.casefold() == typed.casefold():
            return name, known[name], True

    usual = next(iter(known.values()), None)
    in_full = bool(re.fullmatch(r"[\w.-]+/\S.*", typed))
    names = ["default", *known]
    if usual and typed.partition("/")[0] not in raven.models.providers:
        # As the usual endpoint names its models, which may be with a slash.
        offered = await _offered(usual, raven)
        if _is_among(name := f"{usual.provider}/{typed}", offered):
            return name, model_named(name, known), True
        names += offered
    if in_full:
        _check_provider(model := model_named(typed, known), raven)
        offered = await _offered(model, raven)
        if not offered or _is_among(typed, offered):
            return typed, model, bool(offered)
        names = offered
    raise _no_such(typed, [shown(each, turn.request.actor) for each in names])


def _check_provider(model: Model, raven: Raven) -> None:
    """A provider that takes every name would take a misspelt one too."""
    if raven.models.provider(model).universal and model.provider not in raven.models.providers:
        vendors = {*raven.models.providers, *(e.provider for e in configured(raven).values())}
        meant = model.provider not in vendors and nearest(model.provider, vendors, MISSPELT_AT)
        if meant:
            raise _no_such(model.model, [f"{meant}/{model.name}"])


async def _offered(model: Model, raven: Raven) -> list[str]:
    try:
        listed = await raven.models.provider(model).list_models(model)
    except ModelError as error:
        text = tr("{vendor} cannot be used: {why}.", vendor=model.provider, why=error)
        raise ConfigError(text) from None
    return [f"{model.provider}/{name}" for name in listed]


def _is_among(name: str, offered: list[str]) -> bool:
    return any(re.fullmatch(re.escape(name) + EDITION, each) for each in offered)


def _no_such(typed: str, names: list[str]) -> ConfigError:
    """Names are compared without their provider, which would make all of them look alike."""
    short = {(name.partition("/")[2] or name).lower(): name for name in reversed(names)}
    near = nearest(typed.partition("/")[2] or typed, short)
    hint = tr("Did you mean {name!r}?", name=short[near]) if near else suggest("", names)
    return ConfigError(tr("There is no model {name!r}. {hint}", name=typed, hint=hint))
