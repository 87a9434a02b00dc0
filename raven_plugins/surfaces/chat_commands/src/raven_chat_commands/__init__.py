"""The `chat_commands` plugin: /model, /status and /usage, in every chat.

Every run imports this module, so each command's own is loaded when it is typed.
"""

from collections.abc import Awaitable, Callable
from importlib import import_module
from weakref import WeakKeyDictionary

from raven_kernel import (
    ConfigError,
    Decision,
    Json,
    Model,
    Raven,
    Service,
    SlashCommand,
    Spine,
    Turn,
    hookimpl,
    phrase,
)

NAME = "chat_commands"
COMMANDS = {
    "model": phrase("show or set this conversation's model"),
    "status": phrase("show the model, what runs and waits, the context and the mode"),
    "usage": phrase("show how many tokens this session has used"),
}

CHOSEN_MODELS = Service[Callable[[Turn], list[Model]]]("chosen_models")
provides = [CHOSEN_MODELS]


_unsaved: WeakKeyDictionary[Spine, dict[str, Json]] = WeakKeyDictionary()


def unsaved(raven: Raven) -> dict[str, Json]:
    """Choices that their sessions do not hold yet. They go with the spine, to outlive a reload."""
    return _unsaved.setdefault(raven.spine, {})


def choice_of(turn: Turn) -> Json:
    """What /model has last said in the turn's conversation."""
    note = turn.session.notes.get(NAME)
    return unsaved(turn.raven).get(turn.request.session, note.data if note else {})


def chosen_models(turn: Turn) -> list[Model]:
    """The conversation's own model and its fallbacks, if it has one."""
    if not (choice := choice_of(turn)):
        return []
    from raven_chat_commands.choices import models_for

    return models_for(choice, turn)


@hookimpl
async def register_services() -> dict[object, object]:
    return {CHOSEN_MODELS: chosen_models}


# Last, so that a plugin with a fuller command of the same name keeps it.
@hookimpl(trylast=True)
async def register_slash_commands(raven: Raven) -> list[SlashCommand]:
    return [
        SlashCommand(name, help, _on_demand(name), takes_text=True)
        for name, help in COMMANDS.items()
        if name not in raven.slash_commands
    ]


@hookimpl(tryfirst=True)
async def choose_model(purpose: str, turn: Turn) -> list[Model] | None:
    try:
        return (purpose == "main" and chosen_models(turn)) or None
    except ConfigError as error:
        turn.state[NAME] = str(error)
        return None


@hookimpl(tryfirst=True)
async def before_user_inbound(turn: Turn) -> Decision | None:
    """A conversation whose model has gone must not pass to another vendor unasked."""
    return Decision(answer=turn.state[NAME]) if NAME in turn.state else None


def _on_demand(name: str) -> Callable[[str, Turn], Awaitable[str]]:
    async def run(argument: str, turn: Turn) -> str:
        try:
            return str(await import_module(f"{__name__}.{name}").run(argument.strip(), turn))
        except ConfigError as error:
            if not turn.request.actor.channel:
                raise
            return str(error)  # of a failure, a channel would tell only the kind

    return run
