"""End-to-end encryption: matrix-nio's Olm machine, fed by our own calls. It is slow to import."""

# mypy: disable-error-code="import-untyped"

import asyncio
import logging
import os
from contextlib import suppress
from pathlib import Path

import nio
from nio.crypto import Olm, decrypt_attachment, encrypt_attachment
from nio.store import SqliteStore

from raven_kernel import Json, RavenError, open_private, tr
from raven_matrix.homeserver import Homeserver
from raven_matrix.identity import cross_sign
from raven_matrix.rooms import Room
from raven_matrix.stored import digest

ENCRYPTED = "m.room.encrypted"

# It warns of every routine step, such as a device that it has not yet spoken to.
logging.getLogger("nio").addHandler(logging.NullHandler())


def lock_file(content: bytes) -> tuple[bytes, Json]:
    locked: tuple[bytes, Json] = encrypt_attachment(content)
    return locked


def unlock_file(content: bytes, file: Json) -> bytes:
    try:
        key, sha256 = file["key"]["k"], file["hashes"]["sha256"]
        return bytes(decrypt_attachment(content, key, sha256, file["iv"]))
    except (nio.EncryptionError, KeyError, TypeError, ValueError):
        raise RavenError(tr("it cannot be decrypted")) from None


class Encryption:
    def __init__(self, server: Homeserver, user: str, device: str, folder: Path) -> None:
        self._server, self._user, self.device = server, user, device
        self._folder = folder
        file = folder / f"{digest(user, device)}.db"
        open_private(file, "ab").close()
        self._store = SqliteStore(user, device, str(folder), database_name=file.name)
        self._olm = Olm(user, device, self._store)
        self._up_to_date: set[str] = set()
        """The people whose lists of devices are."""
        self._audiences: dict[str, set[str]] = {}
        """For each room, the devices that have its present key."""
        self._sealing = asyncio.Lock()

    def close(self) -> None:
        self._store.database.close()

    async def introduce(self) -> None:
        """Publish this device's keys, unless that would overwrite those of another program."""
        listed = await self._server.keys_of(self._user)
        device = listed.get("device_keys", {}).get(self._user, {}).get(self.device, {})
        published = device.get("keys", {}).get(f"ed25519:{self.device}")
        own = self._olm.account.identity_keys["ed25519"]
        if published not in (None, own):
            text = tr(
                "Device {device} has encryption keys that this Raven does not hold. "
                "Use a password, or the token of a new login.",
                device=self.device,
            )
            raise RavenError(text)
        self._olm.account.shared = bool(published)
        await self._publish_keys()
        with suppress(RavenError):  # most chats work without it, and the doctor tells
            await cross_sign(self._server, self._user, self.device, own, self._folder)

    def absorb(self, sync: Json) -> None:
        """The keys are on disk afterwards, as they must be: the next sync deletes them there."""
        lists = sync.get("device_lists", {})
        self._up_to_date -= {*lists.get("changed", ()), *lists.get("left", ())}
        if (counts := sync.get("device_one_time_keys_count")) is not None:
            self._olm.uploaded_key_count = counts.get("signed_curve25519", 0)
        for event in sync.get("to_device", {}).get("events", ()):
            if event.get("type") == ENCRYPTED:
                # Anybody can send these, and the library has no one error for a malformed one.
                with suppress(Exception):
                    self._olm.handle_to_device_event(nio.ToDeviceEvent.parse_event(event))

    async def tend(self) -> None:
        """Replace used one-time keys, and broken sessions. What fails is tried after each sync."""
        olm = self._olm
        with suppress(RavenError):
            await self._publish_keys()
            if olm.wedged_devices:
                await self._claim(olm.get_users_for_key_claiming())
                olm.wedged_devices.clear()
            for each in list(olm.outgoing_to_device_messages):
                await self._to_devices(each.type, each.as_dict())
                olm.handle_response(nio.ToDeviceResponse(each))

    def unseal(self, room: str, event: Json) -> Json | None:
        with suppress(Exception):
            sealed = nio.Event.parse_encrypted_event(event)
            opened: Json = self._olm.decrypt_megolm_event(sealed, room).source
            return event | {"type": opened["type"], "content": opened["content"]}
        return None

    async def seal(self, room: Room, content: Json) -> Json:
        async with self._sealing:
            await self._share_key(room)
            sealed = self._olm.group_encrypt(
                room.id, {"type": "m.room.message", "content": content}
            )
        # The server has to see a relation, to put an edit with its message.
        return dict(sealed) | {key: content[key] for key in content.keys() & {"m.relates_to"}}

    async def _share_key(self, room: Room) -> None:
        """A room gets a new key whenever a device comes or goes."""
        olm, people = self._olm, list(room.members)
        await self._list_devices(set(people) - self._up_to_date)
        await self._claim(olm.get_missing_sessions(people))
        keys = (d.curve25519 for each in people for d in olm.device_store.active_user_devices(each))
        audience = {key for key in keys if olm.session_store.get(key)}
        if audience == self._audiences.get(room.id) and not olm.should_share_group_session(room.id):
            return
        olm.outbound_group_sessions.pop(room.id, None)
        for _, batch in olm.share_group_session_parallel(
            room.id, people, ignore_unverified_devices=True
        ):
            await self._to_devices(ENCRYPTED, batch)
        olm.outbound_group_sessions[room.id].shared = True
        self._audiences[room.id] = audience

    async def _list_devices(self, people: set[str]) -> None:
        if not people:
            return
        # Marked first, so that a change that is announced meanwhile is not lost.
        self._up_to_date |= people
        answered = set()
        try:
            listed = await self._server.keys_of(*people)
            for person, devices in listed.get("device_keys", {}).items():
                with suppress(KeyError, TypeError):
                    self._olm.handle_response(nio.KeysQueryResponse({person: devices}, {}))
                answered.add(person)
        finally:
            self._up_to_date -= people - answered

    async def _claim(self, devices: dict[str, list[str]]) -> None:
        if devices:
            wanted = {who: dict.fromkeys(ids, "signed_curve25519") for who, ids in devices.items()}
            given = await self._server.post("keys", "claim", body={"one_time_keys": wanted})
            self._olm.handle_response(nio.KeysClaimResponse(given["one_time_keys"], {}))

    async def _publish_keys(self) -> None:
        if self._olm.should_upload_keys:
            keys = self._olm.share_keys()
            self._olm.save_account()  # before anybody can use one of them
            said = await self._server.post("keys", "upload", body=keys)
            count = said["one_time_key_counts"].get("signed_curve25519", 0)
            self._olm.handle_response(nio.KeysUploadResponse(0, count))

    async def _to_devices(self, type: str, body: Json) -> None:
        await self._server.put("sendToDevice", type, os.urandom(12).hex(), body=body)
