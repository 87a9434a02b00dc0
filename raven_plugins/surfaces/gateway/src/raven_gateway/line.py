"""One channel as the gateway runs it. To each generation of Raven, this is that channel."""

import asyncio
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from raven_channels import Letter, Listening, Postman, Transport
from raven_gateway.outbox import Outbox
from raven_gateway.wording import chat_text
from raven_kernel import Event, Json, Origin, Reply, Turn, TurnStarted, new_id

if TYPE_CHECKING:
    from raven_gateway.service import Gateway


class Line:
    def __init__(self, name: str, transport: Transport, gateway: "Gateway") -> None:
        self.name, self._gateway = name, gateway
        clock, complain = gateway.clock, partial(gateway.tell, source=name)
        self.postman = Postman(transport, clock, gateway.masked)
        self.outbox = Outbox(name, self.postman, gateway.mailbox, clock, complain)
        self._listening = Listening(transport, clock, partial(gateway.inbox.take, name), complain)
        self.left_previews: set[str] = set()
        self._listener: asyncio.Task[None] | None = None

    async def open(self) -> None:
        await self.outbox.resume()
        self._listener = asyncio.create_task(self._listening.run())

    def stop_listening(self) -> None:
        if self._listener:
            self._listener.cancel()

    async def close(self, seconds: float) -> None:
        self.stop_listening()
        self.postman.close()
        self._gateway.inbox.lose_previews(self.name)
        await self.outbox.close(seconds)

    async def leave_preview(self, turn: str) -> None:
        """After a question, the answer comes as a new message, below it."""
        if await self.postman.end_preview(turn) is not None:
            self.left_previews.add(turn)

    def status(self) -> Json:
        health = self._listening.health
        return {"health": health, "problem": self._listening.problem * (health == "unhealthy")}

    def follow(self, event: Event, turn: Turn) -> None:
        """Only a person's own turn is shown as it goes, and never ahead of an earlier letter."""
        request, chat = turn.request, turn.request.actor.chat
        if isinstance(event, TurnStarted) and (
            request.origin != Origin.USER or self.outbox.has_letters_for(chat)
        ):
            return
        self.postman.show(chat, request.id, event)


class Pigeonhole:
    """A generation's outlet for a channel. It only stores, so a turn never waits for a platform."""

    def __init__(self, channel: str, gateway: "Gateway") -> None:
        self._channel, self._gateway = channel, gateway

    async def send(self, chat: str, reply: Reply) -> None:
        gateway, channel = self._gateway, self._channel
        letter = letter_of(chat, reply)
        if reply.final and (line := gateway.lines.get(channel)):
            letter = replace(letter, preview=await line.postman.end_preview(reply.trace))
            if reply.trace in line.left_previews:
                line.left_previews.remove(reply.trace)
                # The preview has used the turn's key, and a platform would drop a second copy.
                letter = replace(letter, key=f"{letter.key}-below")
        if reply.final and reply.trace in gateway.inbox:
            await gateway.inbox.answer(reply, channel, letter)
        elif letter.text or letter.files:
            async with gateway.parcels.sealed(letter) as sealed:
                await gateway.post(channel, sealed)


def letter_of(chat: str, reply: Reply) -> Letter:
    key = reply.trace if reply.final else new_id()
    return Letter(chat, key, chat_text(reply), tuple(Path(file.path) for file in reply.files))
