"""A signed-in device, and what it sends to rooms."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from raven_kernel import Json, RavenError, in_thread
from raven_matrix import writing
from raven_matrix.account import Account
from raven_matrix.homeserver import Homeserver, SignedOut
from raven_matrix.rooms import Room, Rooms
from raven_matrix.settings import Settings
from raven_matrix.stored import Ledger, digest, ledger_file

if TYPE_CHECKING:
    from raven_matrix.encryption import Encryption

MOST_TOLD = 200


class Connection:
    """`ledger` and `encryption` are there inside `signed_in`."""

    ledger: Ledger
    encryption: "Encryption"

    def __init__(self, home: Path, settings: Settings) -> None:
        self.user, self.server = settings.user, Homeserver(settings.homeserver)
        self.rooms = Rooms(self.server)
        self._account = Account(home, settings, self.server)
        self._ledger_file = ledger_file(home, self.user)
        self._signing_in, self._ready = asyncio.Lock(), False

    @asynccontextmanager
    async def signed_in(self) -> AsyncIterator[None]:
        async with self._signing_in:
            if not self._ready:
                await self._sign_in()
        try:
            yield
        except SignedOut:
            self._ready = False
            raise

    async def aclose(self) -> None:
        await self.server.aclose()
        if hasattr(self, "encryption"):
            self.encryption.close()

    async def save(self) -> None:
        await self.ledger.write(self._ledger_file)

    async def send(self, room: Room, content: Json, key: str) -> str:
        """The server answers a transaction id that it knows with the first event's id."""
        type = "m.room.message"
        if room.encrypted:
            type, content = "m.room.encrypted", await self.encryption.seal(room, content)
        transaction = digest(room.id, key)
        sent = await self.server.put("rooms", room.id, "send", type, transaction, body=content)
        return str(sent["event_id"])

    async def tell_once(self, room: Room, occasion: str, text: str) -> None:
        if (key := digest(room.id, occasion)) not in self.ledger.told:
            with suppress(RavenError):
                await self.send(room, writing.message(text, "m.notice"), key)
                self.ledger.told = [*self.ledger.told, key][-MOST_TOLD:]

    async def _sign_in(self) -> None:
        if not hasattr(self, "ledger"):
            self.ledger = Ledger.read(self._ledger_file)
        device = await self._account.sign_in()
        await in_thread(import_module, "raven_matrix.encryption")
        from raven_matrix.encryption import Encryption

        old: Encryption | None = getattr(self, "encryption", None)
        if not old or old.device != device:
            self.encryption = Encryption(self.server, self.user, device, self._account.secrets)
            if old:
                old.close()
        await self.encryption.introduce()
        self._ready = True
