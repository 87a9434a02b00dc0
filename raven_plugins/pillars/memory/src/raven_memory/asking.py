"""Memory's own questions to a model."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError

from raven_kernel import Message, Model, RavenError, Turn, tr

T = TypeVar("T", bound=BaseModel)


class Unusable(RavenError):
    """The model answered, but not in whole or not as it was asked to."""


async def ask(turn: Turn, model: Model | None, system: str, text: str, form: type[T]) -> T:
    models = turn.raven.models
    messages = (Message("user", text),)
    request = await models.request("memory", turn, model, system=system, messages=messages)
    response = await models.ask(request, turn)
    said = response.message.text
    problem = tr(
        "The model's answer for memory was cut off or malformed, so nothing was changed. "
        "If this goes on, set plugins.memory.model to another model."
    )
    if response.finish != "stop":
        raise Unusable(problem)
    try:
        return form.model_validate_json(said[said.find("{") : said.rfind("}") + 1])
    except ValidationError:
        raise Unusable(problem) from None
