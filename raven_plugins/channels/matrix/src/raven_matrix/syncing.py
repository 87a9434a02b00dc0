"""The long poll, and the messages that it brings."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from raven_channels import Undeliverable, WithAttachments
from raven_kernel import Clock, Incoming, Json, tr
from raven_matrix import threads
from raven_matrix.connection import Connection
from raven_matrix.invitations import Invitations
from raven_matrix.media import attachment
from raven_matrix.reading import FILES, Content
from raven_matrix.rooms import private_chat
from raven_matrix.stored import Locked
from raven_matrix.timeline import PAGE, Timelines, sync_filter

POLL_SECONDS = 30
BUSY_POLL_SECONDS = 5
KEY_WAIT_SECONDS = 60
MOST_LOCKED = 100


class Syncing:
    def __init__(self, connection: Connection, clock: Clock, beat: Callable[[], None]) -> None:
        self._connection, self._clock, self._beat = connection, clock, beat
        self._server, self._user = connection.server, connection.user
        self._ledger = connection.ledger
        self._timelines = Timelines(self._server, self._user, beat)
        self._invitations = Invitations(self._server, self._user, self._ledger, beat)

    async def messages(self) -> AsyncIterator[Incoming]:
        connection, ledger, seconds = self._connection, self._ledger, 0
        while True:
            began, sync = self._now(), await self._poll(seconds)
            rooms = sync.get("rooms", {})
            connection.rooms.follow(rooms)
            connection.encryption.absorb(sync)
            if ledger.position:
                async for message in self._news(rooms.get("join", {})):
                    yield message
            else:
                ledger.first_start = began
            self._invitations.weigh(rooms, self._now())
            ledger.position = sync["next_batch"]
            await connection.save()
            self._beat()
            await self._invitations.act()
            await connection.encryption.tend()
            seconds = BUSY_POLL_SECONDS if ledger.joining or ledger.locked else POLL_SECONDS

    async def _poll(self, seconds: int) -> Json:
        since = {"since": self._ledger.position} if self._ledger.position else {}
        wanted = sync_filter(PAGE if since else 1)
        sync: Json = await self._server.get("sync", filter=wanted, timeout=seconds * 1000, **since)
        return sync

    async def _news(self, joined: Json) -> AsyncIterator[Incoming]:
        ledger = self._ledger
        for each in list(ledger.locked):
            event = json.loads(each.event)
            opened = self._connection.encryption.unseal(each.room, event)
            if not opened and self._now() - each.since < KEY_WAIT_SECONDS:
                continue
            with suppress(Undeliverable):
                if not opened:
                    await self._give_up(each.room, event)
                elif message := await self._message(each.room, opened):
                    yield message
            ledger.locked.remove(each)
        for room, news in joined.items():
            with suppress(Undeliverable):  # Raven has been put out of it since
                async for event in self._timelines.events(room, news.get("timeline", {}), ledger):
                    if event["sender"] == self._user or "state_key" in event:
                        continue
                    opened = await self._open(room, event)
                    if opened and (message := await self._message(room, opened)):
                        yield message

    async def _open(self, room: str, event: Json) -> Json | None:
        """A key may come after its message, most of all from another server."""
        deleted = not event.get("content")
        if event["type"] != "m.room.encrypted" or deleted:
            return event
        if opened := self._connection.encryption.unseal(room, event):
            return opened
        if len(self._ledger.locked) < MOST_LOCKED:
            self._ledger.locked.append(
                Locked(room=room, event=json.dumps(event), since=self._now())
            )
        else:
            await self._give_up(room, event)
        return None

    async def _give_up(self, id: str, event: Json) -> None:
        """A group is not told, since the message was hardly for Raven."""
        room = await self._connection.rooms.get(id)
        if room.is_only_for(self._user, event["sender"]):
            text = tr(
                "Raven got no key for your message, and cannot read it. Send it again. If that "
                "fails, let your app send to unverified devices, or use a room without encryption."
            )
            day = self._clock.now().date()
            await self._connection.tell_once(room, f"no key {day}", text)

    async def _message(self, id: str, event: Json) -> Incoming | None:
        if not (content := Content.of(event)):
            return None
        room, sender = await self._connection.rooms.get(id), event["sender"]
        private = room.is_only_for(self._user, sender)
        text, mentioned = content.text_for(self._user, room.members.get(self._user, ""))
        files = (attachment(self._server, content),) if content.msgtype in FILES else ()
        if not (text or files):
            return None
        message = WithAttachments(
            text,
            chat=private_chat(sender, id) if private else id,
            person=sender,
            private=private,
            name=room.members.get(sender, ""),
            addressed=mentioned or (not private and await self._is_own(id, content.replies_to)),
            id=event["event_id"],
            attachments=files,
        )
        if threads.note(self._ledger, message, content.thread, self._now()):
            await self._connection.save()
        return message

    async def _is_own(self, room: str, event: str) -> bool:
        with suppress(Undeliverable):
            if event:
                found = await self._server.get("rooms", room, "event", event)
                self._beat()
                return bool(found["sender"] == self._user)
        return False

    def _now(self) -> float:
        return self._clock.now().timestamp()
