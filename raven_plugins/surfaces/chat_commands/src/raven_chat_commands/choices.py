"""Turns names into models, and a model into what its session keeps: never an address or a key."""

from contextlib import suppress
from typing import Any

from raven_kernel import Actor, ConfigError, Json, Model, Raven, Service, Turn, endpoint_for, tr

VERSION = 1
ROUTER = Service[Any]("router")


def configured(raven: Raven) -> dict[str, Model]:
    """Every model of the settings, by what the person calls it. The usual one is first."""
    usual: list[Model] = []
    with suppress(ConfigError):
        usual.append(raven.models.primary())
    found: dict[str, Model] = {}
    for model in (*usual, *raven.settings.fallbacks):
        found.setdefault(model.model, model)
    routed = router.roster.known if (router := raven.find(ROUTER)) else {}
    return found | {name: model for name, model in routed.items() if name not in found}


def model_named(name: str, known: dict[str, Model]) -> Model:
    """An address and its key are taken together, and only from a model of the same vendor."""
    if same := known.get(name) or next((e for e in known.values() if e.model == name), None):
        return same
    endpoint = next(filter(None, (endpoint_for(name, each) for each in known.values())), {})
    return Model.model_construct(model=name, **endpoint)


def choice_for(name: str, model: Model, raven: Raven) -> Json:
    return {"version": VERSION, "name": name, "identity": model.identity, "over": _option(raven)}


def models_for(choice: Json, turn: Turn) -> list[Model]:
    """Empty if `-m` has named another model since. Raises if the model has left the settings."""
    raven = turn.raven
    if choice.get("version") != VERSION:
        raise ConfigError(tr("A newer Raven chose this conversation's model. Use /model default."))
    if _option(raven) not in ("", choice["over"]):
        return []
    name, known = choice["name"], configured(raven)
    model = model_named(name, known)
    if name not in known and model.identity != choice["identity"]:
        text = tr(
            "This conversation's model, {model}, is no longer set up as it was. "
            "Choose again with /model NAME or /model default, then repeat your message.",
            model=shown(name, turn.request.actor),
        )
        raise ConfigError(text)
    return [model, *(each for each in raven.settings.fallbacks if each != model)]


def is_confidant(actor: Actor) -> bool:
    return actor.role == "owner" and actor.private


def shown(name: str, actor: Actor) -> str:
    """A model's name may be a file's path, which is not for a guest or a group."""
    parts = name.replace("\\", "/").split("/")
    return name if is_confidant(actor) or len(parts) < 3 else f"{parts[0]}/{parts[-1]}"


def _option(raven: Raven) -> str:
    return raven.settings.model if raven.config.source(("model",)) == "options" else ""
