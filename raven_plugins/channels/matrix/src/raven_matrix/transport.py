"""Matrix, as the gateway sees it."""

from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

from raven_channels import Transport, Undeliverable
from raven_kernel import CLOCK, Incoming, Json, Raven, RavenError, tr
from raven_matrix import media, threads, writing
from raven_matrix.connection import Connection
from raven_matrix.rooms import Room, person_and_room
from raven_matrix.settings import Settings
from raven_matrix.syncing import POLL_SECONDS, Syncing

TYPING_MILLISECONDS = 8000


class Matrix(Transport):
    limit = writing.CONTENT_BYTES
    stall_seconds = 3 * POLL_SECONDS

    def __init__(self, raven: Raven, settings: Settings) -> None:
        self.edit_seconds = settings.edit_seconds or None
        self._raven, self._connection = raven, Connection(raven.home, settings)
        self._typing_in: set[str] = set()

    async def aclose(self) -> None:
        await self._connection.aclose()

    def size(self, text: str) -> int:
        return writing.size(text)

    async def receive(self) -> AsyncIterator[Incoming]:
        async with self._connection.signed_in():
            syncing = Syncing(self._connection, self._raven.service(CLOCK), self.beat)
            async for message in syncing.messages():
                yield message

    async def post(self, chat: str, text: str, key: str) -> str:
        return await self._send(chat, writing.message(text), key)

    async def edit(self, chat: str, message: str, text: str, key: str) -> None:
        await self._send(chat, writing.replacement(message, text), key)

    async def upload(self, chat: str, file: Path, key: str) -> None:
        async with self._connection.signed_in():
            room = await self._room(chat)
            content = await media.upload(self._connection.server, file, room.encrypted)
        await self._send(chat, content, key)

    async def typing(self, chat: str) -> None:
        person, room = person_and_room(chat)
        async with self._connection.signed_in():
            # Only a turn types, and only somebody who has been let in starts one.
            ledger = self._connection.ledger
            ledger.trials.pop(room, None)
            if person:
                ledger.known.add(person)
            self._typing_in.add(room)
            await self._show_typing(room, {"typing": True, "timeout": TYPING_MILLISECONDS})

    async def _send(self, chat: str, content: Json, key: str) -> str:
        async with self._connection.signed_in():
            room = await self._room(chat)
            now = self._raven.service(CLOCK).now().timestamp()
            threaded = threads.relation(self._connection.ledger, chat, key, now) | content
            try:
                event = await self._connection.send(room, threaded, key)
            except Undeliverable:  # the server may not accept the thread's first message as one
                if threaded == content:
                    raise
                event = await self._connection.send(room, content, key)
            if room.id in self._typing_in:
                self._typing_in.remove(room.id)
                await self._show_typing(room.id, {"typing": False})
            return event

    async def _room(self, chat: str) -> Room:
        """The readers of a private chat are asked for each time, since the sync may lag."""
        connection, (person, id) = self._connection, person_and_room(chat)
        if not id.startswith("!"):
            text = tr(
                "{chat} is no Matrix chat: give a room's id, as in !abc:example.org.", chat=chat
            )
            raise Undeliverable(text)
        room = await connection.rooms.get(id, fresh=bool(person))
        if person and not room.is_only_for(connection.user, person):
            text = tr("Others can now read this room, so a private message was held back.")
            await connection.tell_once(room, "held back", text)
            raise Undeliverable(text)
        return room

    async def _show_typing(self, room: str, body: Json) -> None:
        connection = self._connection
        with suppress(RavenError):  # a limit on typing must not hold the answer back
            await connection.server.put("rooms", room, "typing", connection.user, body=body)
