"""`raven routing`."""

from typing import Any

import click

from raven_kernel import (
    SESSIONS,
    Actor,
    ConfigError,
    Image,
    Json,
    Origin,
    Raven,
    RavenError,
    Turn,
    check_session_name,
    english,
    json_option,
    print_json,
    raven_options,
    tr,
    visible,
    with_raven,
)
from raven_routing.router import ROUTER, Choice


@click.group()
def routing() -> None:
    """See which model answers what."""


@routing.command()
@click.argument("words", nargs=-1, required=True, metavar="MESSAGE")
@click.option("-s", "--session", metavar="NAME", help="As the next message of that session.")
@click.option("--purpose", default="main", metavar="NAME", help="For a side job, such as judge.")
@click.option(
    "--origin",
    type=click.Choice([each.value for each in Origin]),
    default="user",
    help="Where the message comes from.",
)
@click.option("--channel", default="", metavar="NAME", help="The channel that it comes through.")
@click.option("--image", is_flag=True, help="As if it had an image.")
@raven_options
@json_option
def explain(
    words: tuple[str, ...],
    session: str | None,
    purpose: str,
    origin: str,
    channel: str,
    image: bool,
    options: dict[str, Any],
    as_json: bool,
) -> None:
    """Show which model would answer a message, and why, without calling it."""

    async def choose(raven: Raven) -> Choice:
        if (router := raven.find(ROUTER)) is None:
            if error := raven.plugins["routing"].error:
                raise RavenError(error)
            file = raven.config.file
            raise ConfigError(tr("Routing is off. Add [plugins.routing] to {file}.", file=file))
        request = raven.request(
            " ".join(words),
            session=session,
            origin=Origin(origin),
            actor=Actor(channel=channel),
            images=(Image("image/png", ""),) if image else (),
            ephemeral=True,
        )
        turn = Turn(raven, request)
        if session is not None:
            check_session_name(session)
            turn.session = await raven.service(SESSIONS).read(session)
            if not turn.session.messages:
                text = tr("There is no session {name!r}. See `raven sessions list`.", name=session)
                raise ConfigError(text)
        choice = await router.choose(purpose, turn)
        if choice.by == "default":
            raven.models.primary()  # raises if no model is set
        return choice

    choice = with_raven(choose, **options)
    if as_json:
        print_json(_as_json(choice))
        return
    model, *fallbacks = (each.model for each in choice.models)
    lines = [model, *choice.reasons]
    if fallbacks:
        lines.append(tr("If it fails: {models}.", models=", ".join(fallbacks)))
    click.echo(visible("\n  ".join(lines)))


def _as_json(choice: Choice) -> Json:
    return {
        "model": choice.models[0].model,
        "fallbacks": [each.model for each in choice.models[1:]],
        "by": choice.by,
        "reasons": list(map(english, choice.reasons)),
        "candidates": [vars(bid) | {"model": bid.model.model} for bid in choice.bids],
    }
