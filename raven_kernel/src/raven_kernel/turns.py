"""A turn: what is asked, its state while it runs, and how it ended."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from enum import StrEnum
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, get_args

from raven_kernel.errors import ConfigError, suggest
from raven_kernel.events import Event
from raven_kernel.language import tr
from raven_kernel.messages import CallStatus, File, Image, Message, ToolCall, ToolResult, Usage
from raven_kernel.session import Session

if TYPE_CHECKING:
    from raven_kernel.app import Raven

Mode = Literal["plan", "ask", "auto", "smart", "full"]
TurnStatus = Literal["answered", "needs_approval", "failed", "cancelled"]


def new_id() -> str:
    return os.urandom(8).hex()


def output_folder(home: Path, session: str) -> Path:
    return home / "output" / sha256(os.fsencode(session)).hexdigest()[:12]


class Origin(StrEnum):
    USER = "user"
    CRON = "cron"
    SENTINEL = "sentinel"
    HEARTBEAT = "heartbeat"
    SUBAGENT = "subagent"
    UPKEEP = "upkeep"


class Busy(StrEnum):
    """What a request does when its conversation has a turn running."""

    APPEND = "append"
    INJECT = "inject"
    INTERRUPT = "interrupt"


@dataclass(frozen=True)
class Actor:
    """Who is asking, and where the reply goes."""

    person: str = "owner"
    role: Literal["owner", "guest"] = "owner"
    channel: str = ""
    chat: str = ""
    private: bool = True


@dataclass(frozen=True)
class Rights:
    """`tools` names the only tools that the turn may use; `None` is all of them."""

    mode: Mode = "auto"
    tools: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if self.mode not in (modes := get_args(Mode)):
            text = tr(
                "There is no mode {mode!r}. {hint}",
                mode=self.mode,
                hint=suggest(str(self.mode), modes),
            )
            raise ConfigError(text)


@dataclass(frozen=True, kw_only=True)
class TurnRequest:
    """Plain data, so that it can be queued or sent to another process.

    A request whose `id` is in its session's log goes on from the last finished step. An `ephemeral`
    one reads its session and stores nothing.
    """

    text: str
    session: str
    workspace: Path
    images: tuple[Image, ...] = ()
    origin: Origin = Origin.USER
    busy: Busy = Busy.APPEND
    actor: Actor = Actor()
    rights: Rights = Rights()
    parent: str | None = None
    ephemeral: bool = False
    id: str = field(default_factory=new_id)


@dataclass(frozen=True)
class CallSummary:
    name: str
    status: CallStatus


@dataclass(frozen=True, kw_only=True)
class Reply:
    """How a turn ended. `trace` is the turn's id; `error` may quote a vendor, `error_kind` not.

    One that is sent while its turn goes on is not `final`.
    """

    text: str = ""
    status: TurnStatus = "answered"
    session: str
    trace: str
    files: tuple[File, ...] = ()
    usage: Usage = Usage()
    tool_calls: tuple[CallSummary, ...] = ()
    error: str | None = None
    error_kind: str | None = None
    final: bool = True

    @classmethod
    def cancelled(cls, request: TurnRequest) -> "Reply":
        return cls(status="cancelled", session=request.session, trace=request.id)


class Injection(Protocol):
    """A message that joins a running turn. It shares that turn's reply, unless settled sooner."""

    request: TurnRequest

    def settle(self, reply: Reply) -> None: ...


class Control:
    """The scheduler's hold on a running turn. This one has nothing to say."""

    stopped = False

    def take_injection(self) -> Injection | None:
        return None

    def step_aside(self) -> AbstractAsyncContextManager[None]:
        """Meanwhile, another turn may have this one's place."""
        return nullcontext()


class Turn:
    """A running turn, as hooks and tools see it."""

    def __init__(
        self, raven: "Raven", request: TurnRequest, control: Control | None = None
    ) -> None:
        self.raven = raven
        self.request = request
        self.workspace = request.workspace
        self.control = control or Control()
        self.session = Session(request.session)
        self.iteration = 0
        self.usage = Usage()
        self.tool_calls: list[CallSummary] = []
        self.files: dict[File, None] = {}
        self.untrusted = False
        """Set by a tool that has brought in a stranger's text. Its results are stored as such."""
        self.unattended = False
        self.approving = asyncio.Lock()
        self.time_limits: set[asyncio.Timeout] = set()
        self._asking = asyncio.Lock()
        self.given_up: set[object] = set()
        """The hooks and outlets that are not tried again in this turn."""
        self.state: dict[str, Any] = {}
        """Plugins' scratch space, each under its own name."""

    @property
    def output_folder(self) -> Path:
        """Where this session's long tool results are kept."""
        return output_folder(self.raven.home, self.request.session)

    @asynccontextmanager
    async def waiting_for_a_person(self) -> AsyncIterator[None]:
        """One question at a time, with the running tools' clocks stopped and the slot given up."""
        async with self._asking:
            now = asyncio.get_running_loop().time
            running = (each for each in self.time_limits if not each.expired())
            left = {each: (each.when() or 0) - now() for each in running}
            for limit in left:
                limit.reschedule(None)
            try:
                async with self.control.step_aside():
                    yield
            finally:
                for limit in left.keys() & self.time_limits:
                    limit.reschedule(now() + left[limit])

    def heed_stop(self) -> None:
        """A tool or a hook may have swallowed the cancellation."""
        if self.control.stopped:
            raise asyncio.CancelledError

    async def emit(self, event: Event) -> None:
        await self.raven.emit(event, self)

    def result_message(self, call: ToolCall, result: ToolResult) -> Message:
        """A call's result as the history holds it."""
        return Message(
            "tool",
            result.text,
            images=result.images,
            call_id=call.id,
            status=result.status,
            untrusted=self.untrusted,
            files=result.files,
            turn=self.request.id,
        )

    def reply(
        self,
        text: str = "",
        status: TurnStatus = "answered",
        error: str | None = None,
        error_kind: str | None = None,
    ) -> Reply:
        return Reply(
            text=text,
            status="needs_approval" if status == "answered" and self.unattended else status,
            session=self.request.session,
            trace=self.request.id,
            files=tuple(self.files),
            usage=self.usage,
            tool_calls=tuple(self.tool_calls),
            error=error,
            error_kind=error_kind,
        )
