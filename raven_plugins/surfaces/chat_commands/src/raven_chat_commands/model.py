"""`/model`."""

import asyncio

from raven_chat_commands import NAME, chosen_models, unsaved
from raven_chat_commands.checking import understand
from raven_chat_commands.choices import choice_for, configured, is_confidant, shown
from raven_kernel import SESSIONS, ConfigError, Json, Note, Turn, tr

UNNOTICED_SECONDS = 1


async def run(name: str, turn: Turn) -> str:
    raven, actor = turn.raven, turn.request.actor
    turn.session = await raven.service(SESSIONS).read(turn.request.session)
    if not name:
        lines = [await model_line(turn)]
        if is_confidant(actor) and (names := configured(raven)):
            lines.append(tr("In the settings: {names}", names=", ".join(names)))
        if actor.role == "owner":
            lines.append(
                tr("`/model NAME` sets it for this conversation; `/model default` undoes that.")
            )
        return "\n".join(f"- {line}" for line in lines)
    if actor.role != "owner":
        raise ConfigError(tr("Only the owner can change the model."))
    if turn.request.ephemeral:
        raise ConfigError(tr("Nothing is kept from this conversation, so it cannot keep a model."))
    if name.casefold() == "default":
        await _keep({}, turn)
        return tr("This conversation follows the settings again.")
    name, model, exists = await understand(name, turn)
    await _keep(choice_for(name, model, raven), turn)
    text = tr("This conversation now uses {model}.", model=shown(model.model, actor))
    return (
        text
        if exists
        else f"{text} {tr('Its provider lists no models, so the name is unchecked.')}"
    )


async def model_line(turn: Turn) -> str:
    """Of the next message. `turn.session` must have been read."""
    try:
        own = chosen_models(turn)
        model = own[0] if own else (await turn.raven.models.request("main", turn)).model
    except ConfigError as error:
        # The kernel's advice names the settings file.
        return str(error) if is_confidant(turn.request.actor) else tr("No model is ready.")
    name = shown(model.model, turn.request.actor)
    if own:
        return tr("Model: {model}, set for this conversation", model=name)
    return tr("Model: {model}", model=name)


async def _keep(choice: Json, turn: Turn) -> None:
    """A running turn holds the session. One that follows it may be there first, and must know."""
    raven, session = turn.raven, turn.request.session
    pending = unsaved(raven)
    pending[session] = choice
    is_busy = bool(raven.spine.requests(session))
    telling = asyncio.create_task(_tell_of_the_wait(0 if is_busy else UNNOTICED_SECONDS, turn))
    try:
        async with raven.service(SESSIONS).open(turn) as stored:
            telling.cancel()
            if pending.get(session) is choice:
                await stored.append(Note(NAME, choice))
    finally:
        telling.cancel()
        if pending.get(session) is choice:
            del pending[session]


async def _tell_of_the_wait(seconds: float, turn: Turn) -> None:
    """The session may also be held by `/compact`, or by another process."""
    await asyncio.sleep(seconds)
    text = tr("The running turn keeps its model. The change holds from the next one on.")
    await turn.raven.deliver(turn.reply(text), turn)
