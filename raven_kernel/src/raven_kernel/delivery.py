"""Carries replies, and a turn's progress, to the chat that asked."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from raven_kernel.events import Event
from raven_kernel.hooks import Report
from raven_kernel.language import tr
from raven_kernel.messages import Image
from raven_kernel.threads import invoke
from raven_kernel.turns import Actor, Reply, Turn, new_id

SEND_SECONDS = 60


class Outlet(Protocol):
    async def send(self, chat: str, reply: Reply) -> None:
        """Deliver a whole reply. It supersedes whatever was streamed."""


class StreamingOutlet(Outlet, Protocol):
    async def show(self, chat: str, event: Event) -> None:
        """Show a turn's progress. The turn waits for this, so it should be quick."""


@dataclass(frozen=True)
class Incoming:
    """A message from a chat. `id` is the same if the platform delivers it again.

    `person` is an id that the platform vouches for, and `name` what they call themselves. In a
    group, a message is `addressed` to Raven by a mention or by a reply to it.
    """

    text: str
    chat: str
    person: str = ""
    images: tuple[Image, ...] = ()
    private: bool = True
    name: str = ""
    addressed: bool = False
    id: str = field(default_factory=new_id)


class Channel(Outlet, Protocol):
    """An outlet that people also write to."""

    def receive(self) -> AsyncIterator[Incoming]:
        """Each message as it arrives, from any chat. It connects only when this is iterated."""


class Delivery:
    def __init__(self, report: Report) -> None:
        self._report = report
        self.outlets: dict[str, Outlet] = {}

    async def show(self, event: Event, turn: Turn) -> None:
        actor = turn.request.actor
        show = getattr(self.outlets.get(actor.channel), "show", None)
        if show and self not in turn.given_up and not await self._try(show, actor, event, turn):
            turn.given_up.add(self)

    async def send(self, actor: Actor, reply: Reply, turn: Turn | None = None) -> bool:
        """Whether the actor's channel took the reply."""
        outlet = self.outlets.get(actor.channel)
        return outlet is not None and await self._try(outlet.send, actor, reply, turn)

    async def _try(
        self, method: Callable[..., Awaitable[None]], actor: Actor, payload: Any, turn: Turn | None
    ) -> bool:
        try:
            async with asyncio.timeout(SEND_SECONDS):
                await invoke(method, actor.chat, payload)
        except Exception as error:
            await self._report(actor.channel, tr("could not deliver"), error, turn)
            return False
        return True
