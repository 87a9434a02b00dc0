"""The channel. A chat is `PEER/CONVERSATION`, and its person is the peer, whose key signed it."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from pathlib import Path

from raven_channels import Doorway, Transport, Undeliverable, serving
from raven_kernel import Incoming, in_thread, tr
from raven_webhook.payloads import split_chat, write_reply
from raven_webhook.receiving import Reception
from raven_webhook.sending import send
from raven_webhook.settings import Settings


class Webhooks(Transport):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def receive(self) -> AsyncIterator[Incoming]:
        settings, doorway = self._settings, Doorway()
        async with (
            serving(Reception(settings.peers, doorway).app, settings.host, settings.port),
            aclosing(doorway.messages()) as messages,
        ):
            self.beat()
            async for message in messages:
                yield message

    async def post(self, chat: str, text: str, key: str) -> str:
        name, conversation = split_chat(chat)
        await self._send(name, key, write_reply(conversation, text))
        return key

    async def upload(self, chat: str, file: Path, key: str) -> None:
        name, conversation = split_chat(chat)
        await self._send(name, key, await in_thread(write_reply, conversation, file))

    async def _send(self, name: str, key: str, body: bytes) -> None:
        if not (peer := self._settings.peers.get(name)):
            text = tr("There is no table [plugins.webhook.peers.{name}].", name=name)
            raise Undeliverable(text)
        await send(name, peer, key, body)
