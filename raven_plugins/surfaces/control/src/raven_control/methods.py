"""The plane's own methods. Their docstrings and annotations are the OpenRPC document."""

import asyncio
from base64 import b64decode
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import Field

from raven_broker import Answer, Question
from raven_control.configuring import configure
from raven_control.connection import CALLER, CHANNEL, Subscription
from raven_control.errors import Code, RpcError
from raven_gateway import Gateway, Undelivered, UndeliveredLetter
from raven_kernel import (
    REDACTOR,
    SESSIONS,
    Actor,
    Busy,
    Image,
    Json,
    Message,
    Mode,
    RavenError,
    Reply,
    Rights,
    SessionInfo,
    check_session_name,
    in_thread,
    tr,
)
from raven_media import load_image

Count = Annotated[int, Field(ge=0)]
Folder = Annotated[str, Field(pattern=r"^[^\x00]*$")]


@dataclass(frozen=True)
class Setting:
    """`name` is that of the file, variable or profile."""

    key: str
    value: Any
    source: Literal["file", "variable", "profile", "option", "default"]
    name: str = ""


@dataclass(frozen=True)
class OpenQuestion:
    id: str
    session: str
    turn: str
    actor: Actor
    question: Question


@dataclass(frozen=True)
class History:
    """`messages` begins at index `start`, and the session has `total`."""

    messages: list[Message]
    start: int
    total: int


class Methods:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._undelivered = Undelivered(gateway.mailbox, gateway.clock)
        self._configuring = asyncio.Lock()
        self.url = ""

    def by_name(self) -> dict[str, Callable[..., Any]]:
        return {
            "status": self.status,
            "reload": self.reload,
            "stop": self.stop,
            "turns.run": self.run_turn,
            "turns.stop": self.stop_turn,
            "events.subscribe": self.subscribe,
            "events.unsubscribe": self.unsubscribe,
            "sessions.list": self.list_sessions,
            "sessions.read": self.read_session,
            "sessions.delete": self.delete_session,
            "questions.list": self.list_questions,
            "questions.answer": self.answer,
            "settings.get": self.get_settings,
            "settings.set": self.set_setting,
            "settings.unset": self.unset_setting,
            "outbox.list": self.list_letters,
            "outbox.retry": self.retry_letters,
            "outbox.drop": self.drop_letters,
        }

    async def status(self) -> Json:
        """The gateway's state, counts, channels and failed plugins."""
        gateway = self._gateway
        found = await gateway.status()
        sick = any(each["health"] == "unhealthy" for each in found["channels"].values())
        state = "degraded" if sick or found["failed_plugins"] or found["reload_error"] else "ok"
        if gateway.stopping.is_set() or gateway.inbox.closing:
            state = "stopping"
        return {"state": state, "url": self.url, **self.masked(found)}

    async def reload(self) -> Json:
        """Build a new generation, and give the status. If that fails, the old one serves on."""
        # It may restart this very plugin, and must not then be cut off with the connection.
        reloading = asyncio.create_task(self._gateway.reload())
        reloading.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(reloading)
        return await self.status()

    async def stop(self) -> None:
        """Have the gateway drain and end."""
        self._gateway.stopping.set()

    async def run_turn(
        self,
        text: str,
        session: str | None = None,
        images: tuple[Image, ...] = (),
        busy: Busy = Busy.APPEND,
        mode: Mode | None = None,
        workspace: Folder | None = None,
    ) -> Reply:
        """Run a turn as the owner, in a new session unless one is named.

        A turn that fails gives a reply too, with its status. It goes on if the client leaves.
        """
        gateway = self._gateway
        images = tuple([await in_thread(_readable, each) for each in images])
        fields: Json = {"rights": Rights(mode)} if mode else {}
        fields |= {"workspace": workspace} if workspace else {}
        request = gateway.raven.request(text, session=session, images=images, busy=busy, **fields)
        actor = Actor(channel=CHANNEL, chat=request.session)
        current = await gateway.mailbox.session_of(request.session)
        return await asyncio.shield(gateway.submit(replace(request, actor=actor, session=current)))

    async def stop_turn(self, session: str) -> bool:
        """Cancel the session's running turn. False if there is none."""
        return await self._gateway.raven.stop(await self._gateway.mailbox.session_of(session))

    async def subscribe(
        self, types: frozenset[str] | None = None, sessions: frozenset[str] | None = None
    ) -> None:
        """Get `event` notifications, of all types and sessions unless some are named.

        It takes the place of this connection's earlier subscription.
        """
        CALLER.get().subscription = Subscription(types, sessions)

    async def unsubscribe(self) -> None:
        """Get no more events."""
        CALLER.get().subscription = None

    async def list_sessions(self, limit: Count = 100, offset: Count = 0) -> list[SessionInfo]:
        """Sessions, newest first."""
        return (await self._gateway.raven.service(SESSIONS).list())[offset : offset + limit]

    async def read_session(
        self, session: str, limit: Count = 200, before: Count | None = None
    ) -> History:
        """A session's last messages, or those before an index. One that is not there is empty."""
        check_session_name(session)
        messages = (await self._gateway.raven.service(SESSIONS).read(session)).messages
        end = len(messages[:before])
        start = max(end - limit, 0)
        return History(messages[start:end], start, len(messages))

    async def delete_session(self, session: str) -> bool:
        """Delete a session, and what plugins keep about it. False if there is none."""
        check_session_name(session)
        return await self._gateway.raven.delete_session(session)

    async def list_questions(self) -> list[OpenQuestion]:
        """The questions and approvals that wait, on every channel."""
        return [
            OpenQuestion(each.id, request.session, request.id, request.actor, each.question)
            for each in self._gateway.questions.pending.values()
            if not each.answer.done() and (request := each.turn.request)
        ]

    async def answer(self, id: str, choice: Count | None = None, text: str = "") -> None:
        """Answer with the index of a choice, from 0, or as a person would type it.

        With a choice, the text is a note. An approval that gets neither is denied.
        """
        pending = self._gateway.questions.pending.get(id)
        if pending is None or pending.answer.done():
            raise RavenError(tr("That question has been answered, or has expired."))
        question = pending.question
        if choice is not None and choice >= len(question.choices):
            why = tr("It has {count} choices, counted from 0.", count=len(question.choices))
            raise RpcError(Code.INVALID_PARAMS, why)
        answer = question.understand(text.strip()) if choice is None else Answer(choice, text)
        pending.answer.set_result(answer)

    async def get_settings(self, key: str | None = None) -> list[Setting]:
        """The settings that a reload would have, or those under a key, with secrets masked."""
        return [Setting(**row) for row in await self._configure("get", key=key)]

    async def set_setting(self, key: str, value: Any, keep_key: bool = False) -> list[str]:
        """Change a setting in the file, as `raven config set` does, and give its remarks.

        It takes effect at the next reload.
        """
        job = {"key": key, "value": value, "keep_key": keep_key}
        if value is None:
            raise RpcError(Code.INVALID_PARAMS, tr("To remove a setting, call settings.unset."))
        return list(await self._configure("set", **job))

    async def unset_setting(self, key: str, keep_key: bool = False) -> list[str]:
        """Remove a setting from the file, as `raven config unset` does, and give its remarks."""
        return list(await self._configure("unset", key=key, keep_key=keep_key))

    async def list_letters(self) -> list[UndeliveredLetter]:
        """The letters that have not been delivered."""
        return await self._undelivered.letters()

    async def retry_letters(self, numbers: list[int] | None) -> list[UndeliveredLetter]:
        """Send failed letters again: those with the numbers, or with null all."""
        for each in (letters := await self._undelivered.retry(numbers)):
            self._gateway.wake(each.channel, each.chat)
        return letters

    async def drop_letters(self, numbers: list[int] | None) -> list[UndeliveredLetter]:
        """Delete letters: those with the numbers, or with null all that have failed."""
        return await self._undelivered.drop(numbers)

    async def _configure(self, action: str, **arguments: object) -> Any:
        """In turn, so that a batch takes effect in its order, and starts one process at a time."""
        async with self._configuring:
            return await configure(self._gateway, action, **arguments)

    def masked(self, value: Any) -> Any:
        """An error may quote an address with a key in it."""
        if isinstance(value, dict):
            return {key: self.masked(each) for key, each in value.items()}
        redactor = self._gateway.raven.find(REDACTOR)
        return redactor.mask(value) if redactor and isinstance(value, str) else value


def _readable(image: Image) -> Image:
    """One that a vendor refuses would stay in the session, and go with each later turn."""
    try:
        return load_image(b64decode(image.data))
    except (ValueError, RavenError) as error:
        raise RpcError(Code.INVALID_PARAMS, f"images: {error}") from None
