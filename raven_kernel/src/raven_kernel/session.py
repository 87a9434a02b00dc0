"""A conversation's history, folded from an append-only log of records."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from raven_kernel.errors import ConfigError, RavenError
from raven_kernel.language import tr
from raven_kernel.messages import CallStatus, Json, Message, ToolCall

if TYPE_CHECKING:
    from raven_kernel.turns import Turn


MAX_NAME = 500


def check_session_name(name: str) -> None:
    if not (0 < len(name) <= MAX_NAME and name.isprintable()):
        raise ConfigError(
            tr("A session's name must be 1 to {most} printable characters.", most=MAX_NAME)
        )


@dataclass(frozen=True)
class CallStarted:
    call_id: str


@dataclass(frozen=True)
class RolledBack:
    """Takes back the newest assistant message and all that followed it."""


@dataclass(frozen=True)
class Note:
    """What a plugin keeps with a conversation. It takes the place of that plugin's last note."""

    plugin: str
    data: Json


Record = Message | CallStarted | RolledBack | Note


class Session:
    """A history in which every call has one result, whatever records were lost.

    This one lives in memory. A store subclasses it and overrides `write`.
    """

    def __init__(self, name: str, records: Iterable[Record] = ()) -> None:
        self.name = name
        self.messages: list[Message] = []
        self.open_calls: dict[str, ToolCall] = {}
        self.call_ids: set[str] = set()
        self.turn_of: dict[str, str] = {}
        """For each request's id, the turn that took it in."""
        self.notes: dict[str, Note] = {}
        self.memo: dict[Any, Any] = {}
        """What others derive from the history and may keep for as long as it is in memory."""
        self._started: set[str] = set()
        self._step = 0
        for record in records:
            self.apply(record)

    async def write(self, record: Record) -> None:
        """Make the record last."""

    async def flush(self) -> None:
        """Make what was written last through a power cut too."""

    async def append(self, record: Record) -> None:
        await self.write(record)
        self.apply(record)

    def apply(self, record: Record) -> None:
        match record:
            case Message(role="tool"):
                self._add_result(record)
            case Message():
                self._add_speech(record)
            case CallStarted():
                self._started.add(record.call_id)
            case RolledBack():
                self._roll_back()
            case Note():
                self.notes[record.plugin] = record

    def copy(self) -> "Session":
        """One that stores nothing."""
        return Session(self.name, [*self.messages, *self.notes.values()])

    def stand_in_results(self, status: CallStatus) -> list[Message]:
        """A result for each call that has none."""
        return [
            Message(
                "tool",
                f"The call was {status} "
                + ("and may have partly run." if call_id in self._started else "before it ran."),
                call_id=call_id,
                status=status,
                turn=self.messages[self._step].turn,
            )
            for call_id in self.open_calls
        ]

    def _add_speech(self, message: Message) -> None:
        for result in self.stand_in_results("interrupted"):
            self._add_result(result)
        if message.role == "assistant":
            self._step = len(self.messages)
            self._started.clear()
            self.open_calls = {call.id: call for call in message.calls}
            self.call_ids.update(self.open_calls)
        self.turn_of[message.injected or message.turn] = message.turn
        self.messages.append(message)

    def _add_result(self, result: Message) -> None:
        if self.open_calls.pop(result.call_id or "", None) is None:
            return
        self.messages.append(result)
        calls = self.messages[self._step].calls
        if len(calls) > 1 and not self.open_calls:
            # Results are logged as they finish, but chat templates pair them by position.
            results = {message.call_id: message for message in self.messages[self._step + 1 :]}
            self.messages[self._step + 1 :] = [results.pop(c.id) for c in calls if c.id in results]

    def _roll_back(self) -> None:
        if self._step < len(self.messages) and self.messages[self._step].role == "assistant":
            del self.messages[self._step :]
            self.open_calls = {}


@dataclass(frozen=True)
class SessionInfo:
    name: str
    workspace: Path
    updated: datetime


class SessionStore(Protocol):
    def open(self, turn: "Turn") -> AbstractAsyncContextManager[Session]:
        """The turn's session, up to date, and held against every other writer."""

    async def read(self, name: str) -> Session:
        """A copy that stores nothing; empty if there is no such session."""

    async def newest(self, workspace: Path) -> str | None:
        """The name of the session that was last used in the workspace."""

    async def list(self) -> list[SessionInfo]:
        """All sessions, newest first."""

    async def create(self, name: str, workspace: Path, messages: Sequence[Message]) -> None:
        """Store a whole history under a new name. Raises `RavenError` if the name is taken."""

    async def delete(self, name: str) -> bool:
        """False if there is no such session. Raises `RavenError` while a turn has it open."""


@dataclass
class MemoryStore:
    """What a Raven without a store plugin uses: its sessions end with it."""

    _sessions: dict[str, tuple[Session, SessionInfo]] = field(default_factory=dict)
    _open: set[str] = field(default_factory=set)

    @asynccontextmanager
    async def open(self, turn: "Turn") -> AsyncIterator[Session]:
        name = turn.request.session
        session = self._sessions.pop(name)[0] if name in self._sessions else Session(name)
        self._sessions[name] = session, SessionInfo(name, turn.workspace, turn.raven.clock.now())
        self._open.add(name)
        try:
            yield session
        finally:
            self._open.discard(name)

    async def read(self, name: str) -> Session:
        return self._sessions[name][0].copy() if name in self._sessions else Session(name)

    async def newest(self, workspace: Path) -> str | None:
        return next((info.name for info in await self.list() if info.workspace == workspace), None)

    async def list(self) -> list[SessionInfo]:
        return [info for _, info in reversed(self._sessions.values())]

    async def create(self, name: str, workspace: Path, messages: Sequence[Message]) -> None:
        if name in self._sessions:
            raise RavenError(tr("There is already a session {name!r}.", name=name))
        info = SessionInfo(name, workspace, datetime.now().astimezone())
        self._sessions[name] = Session(name, messages), info

    async def delete(self, name: str) -> bool:
        if name in self._open:
            raise RavenError(tr("The session {name!r} is in use. Stop its turn first.", name=name))
        return self._sessions.pop(name, None) is not None
