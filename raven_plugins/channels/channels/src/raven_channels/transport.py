"""What a channel has to provide."""

import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

from raven_channels.letters import Letter, Undeliverable
from raven_kernel import Clock, File, Incoming, Outlet, Reply, tr


class Transport(ABC):
    """A way to a platform. Making one connects to nothing. Return it from `register_channels`.

    Texts are Markdown, for it to format. Each `key` is the same when a call is made again: a
    platform that can drop a second copy should be given it.

    limit          the most that `size` may give for one message
    edit_seconds   the least time between two edits; `None` if messages cannot be edited
    stall_seconds  how long `receive` may go without a message or a `beat`
    encloses_files whether a text and its files go as one message, by `enclose`
    """

    limit = sys.maxsize
    edit_seconds: float | None = None
    stall_seconds: float | None = None
    encloses_files = False
    beats = 0

    @abstractmethod
    def receive(self) -> AsyncIterator[Incoming]:
        """Connect, and yield each message. It is on disk when the yield returns: acknowledge then.

        After an error or a stall this is called anew.
        """

    @abstractmethod
    async def post(self, chat: str, text: str, key: str) -> str:
        """Send one message, and give its id."""

    async def edit(self, chat: str, message: str, text: str, key: str) -> None:
        raise Undeliverable(tr("This channel cannot edit a message."))

    async def upload(self, chat: str, file: Path, key: str) -> None:
        await self.post(chat, tr("This channel cannot send the file {name}.", name=file.name), key)

    async def enclose(self, chat: str, text: str, files: Sequence[Path], key: str) -> str:
        raise NotImplementedError

    async def typing(self, chat: str) -> None:  # noqa: B027
        """Show for a few seconds that an answer is coming."""

    def size(self, text: str) -> int:
        """As the platform counts it, after formatting."""
        return len(text)

    def beat(self) -> None:
        """Say that the connection is alive, as after each poll."""
        self.beats += 1

    async def send(self, chat: str, reply: Reply) -> None:
        """One attempt with no outbox, which is what a Raven outside a gateway makes."""
        from raven_channels.postman import Postman

        key = reply.trace if reply.final else f"{reply.trace}-{id(reply)}"
        letter = Letter(chat, key, reply.text, tuple(file.path for file in reply.files))
        async for _ in Postman(self, Clock()).deliver(letter):
            pass


class _Plain(Transport):
    """A channel that was written against the kernel alone."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel

    async def receive(self) -> AsyncIterator[Incoming]:
        if hasattr(self._channel, "receive"):
            async for message in self._channel.receive():
                yield message

    async def post(self, chat: str, text: str, key: str) -> str:
        await self._channel.send(chat, Reply(text=text, session="", trace=key))
        return key

    async def upload(self, chat: str, file: Path, key: str) -> None:
        await self._channel.send(chat, Reply(files=(File(file),), session="", trace=key))


def as_transport(channel: Outlet) -> Transport:
    return channel if isinstance(channel, Transport) else _Plain(channel)
