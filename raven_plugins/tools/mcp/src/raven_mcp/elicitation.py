"""Puts a server's questions to the turn's person, through the broker."""

import math
from collections.abc import Mapping
from typing import Any

from raven_broker import BROKER, Answer, Question
from raven_kernel import Json, Turn, tr

MAX_FIELDS = 30
ATTEMPTS = 3


class Unanswered(Exception):
    """The person gave no usable answer in time."""


async def agrees(turn: Turn, text: str, detail: str) -> bool:
    question = Question(text=text, detail=detail, choices=(tr("Yes"), tr("No")), kind="approval")
    broker = turn.raven.find(BROKER)
    answer = await broker.ask(question, turn) if broker else None
    return answer is not None and answer.choice == 0


async def elicit(server: str, request: Json, turn: Turn) -> Json:
    """The server's words are always shown as its own, so that it cannot pose as Raven."""
    message = request["message"]
    if request.get("mode") == "url":
        text = tr(
            "The MCP server {server} asks you to open this address yourself. Will you?",
            server=server,
        )
        agreed = await agrees(turn, text, f"{message}\n{request['url']}")
        return {"action": "accept" if agreed else "decline"}
    schema = request["requestedSchema"]
    fields, required = schema.get("properties", {}), schema.get("required", ())
    text = tr("The MCP server {server} asks this. Agree?", server=server)
    if fields:
        text = tr("The MCP server {server} asks this. Answer it?", server=server)
    if len(fields) > MAX_FIELDS or not await agrees(turn, text, message):
        return {"action": "decline"}
    try:
        values = {
            name: await _fill(server, name, field, name in required, turn)
            for name, field in fields.items()
        }
    except Unanswered:
        return {"action": "cancel"}
    return {"action": "accept", "content": {k: v for k, v in values.items() if v is not None}}


async def _fill(server: str, name: str, field: Json, required: bool, turn: Turn) -> Any:
    options, default = _options(field), field.get("default")
    several = field.get("type") == "array"
    detail = [field.get("title") or name, field.get("description")]
    if several:
        detail.append(tr("Any of these, with commas between: {names}", names=", ".join(options)))
    if default is not None:
        detail.append(tr("Default: {value}", value=default))
    values, problem = [] if several else list(options.values()), ""
    text = tr("The MCP server {server} asks for this (optional):", server=server)
    if required:
        text = tr("The MCP server {server} asks for this:", server=server)
    for _ in range(ATTEMPTS):
        question = Question(
            text=problem + text,
            detail="\n".join(map(str, filter(None, detail))),
            choices=() if several else tuple(options),
            recommended=values.index(default) if default in values else None,
        )
        answer = await turn.raven.service(BROKER).ask(question, turn) or Answer(expired=True)
        if answer.expired:
            break
        if answer.choice is not None and 0 <= answer.choice < len(values):
            return values[answer.choice]
        if not (typed := answer.text.strip()) and (default is not None or not required):
            return default
        try:
            return _understand(typed, field, options)
        except ValueError as error:
            problem = f"{error} "
    raise Unanswered


def _options(field: Json) -> dict[str, Any]:
    """The values that a field may have, by their labels."""
    if field.get("type") == "boolean":
        return {tr("Yes"): True, tr("No"): False}
    field = field.get("items", field)
    if titled := field.get("oneOf") or field.get("anyOf"):
        return {
            str(each.get("title", each["const"])): each["const"]
            for each in titled
            if "const" in each
        }
    values = field.get("enum", ())
    return dict(zip(map(str, field.get("enumNames", values)), values, strict=False))


def _understand(typed: str, field: Json, options: Mapping[str, Any]) -> Any:
    if not typed:
        raise ValueError(tr("An answer is needed."))
    if field.get("type") == "array":
        return [_understand(each.strip(), {}, options) for each in typed.split(",")]
    if options:
        for label, value in options.items():
            if typed.lower() in (label.lower(), str(value).lower()):
                return value
        raise ValueError(tr("That is not one of the choices."))
    if field.get("type") not in ("integer", "number"):
        return typed
    whole = field["type"] == "integer"
    try:
        number = int(typed) if whole else float(typed)
    except ValueError:
        text = tr("That is not a whole number.") if whole else tr("That is not a number.")
        raise ValueError(text) from None
    least, most = field.get("minimum", -math.inf), field.get("maximum", math.inf)
    if not (least <= number <= most and abs(number) < math.inf):
        raise ValueError(tr("It must be from {least} to {most}.", least=least, most=most))
    return number
