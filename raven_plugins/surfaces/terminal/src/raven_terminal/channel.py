"""`--channel`: one chat of a channel stands in for the terminal."""

import asyncio
from collections.abc import AsyncIterator

from raven_kernel import (
    Actor,
    ConfigError,
    Incoming,
    Outlet,
    Raven,
    RavenError,
    Reply,
    explain,
    suggest,
    tr,
)
from raven_terminal.oneshot import explain_ending, until_signal
from raven_terminal.screen import Screen


def actor_in(channel: str) -> Actor:
    name, _, chat = channel.partition(":")
    return Actor(channel=name, chat=chat or "main")


def find_channel(raven: Raven, name: str) -> Outlet:
    if name not in (outlets := raven.delivery.outlets):
        text = tr("No plugin that is on has the channel {name!r}.", name=name)
        raise ConfigError(f"{text} {suggest(name, outlets)}")
    return outlets[name]


async def listen(
    raven: Raven, screen: Screen, channel: Outlet, actor: Actor, session: str | None
) -> int:
    """Answer the chat's messages until the channel ends.

    They have the owner's rights, so other chats and groups are never heard.
    """
    if (receive := getattr(channel, "receive", None)) is None:
        raise ConfigError(tr("The channel {name} only sends. Give a prompt.", name=actor.channel))
    session = session or f"{actor.channel}:{actor.chat}"

    async def answer(reply: asyncio.Task[Reply]) -> None:
        explain_ending(screen, await reply)

    async def converse(messages: AsyncIterator[Incoming]) -> None:
        async with asyncio.TaskGroup() as turns:
            try:
                async for message in messages:
                    if message.chat != actor.chat or not message.private:
                        screen.remark(tr("Passed over a message in {chat!r}.", chat=message.chat))
                        continue
                    request = raven.request(
                        message.text,
                        session=session,
                        images=message.images,
                        actor=actor,
                        id=message.id,
                    )
                    try:
                        turns.create_task(answer(raven.submit(request)))
                    except ConfigError as error:
                        screen.remark(tr("Error: {message}", message=error))
                return
            except Exception as error:  # what has arrived is still answered
                why = explain(error)
        raise RavenError(tr("The channel {name} failed: {why}", name=actor.channel, why=why))

    screen.remark(tr("Listening to {name}:{chat}.", name=actor.channel, chat=actor.chat))
    conversation = asyncio.create_task(converse(receive()))
    if stopped_by := await until_signal(conversation):
        conversation.cancel()
        await asyncio.wait([conversation])
        return 128 + stopped_by
    await conversation
    return 0
