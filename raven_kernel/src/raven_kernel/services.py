"""What one plugin offers another: a typed key with a protocol."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from raven_kernel.decisions import Ask
from raven_kernel.execution import Executor
from raven_kernel.messages import ToolCall
from raven_kernel.session import SessionStore

if TYPE_CHECKING:
    from raven_kernel.turns import Turn

T = TypeVar("T")


@dataclass(frozen=True)
class Service(Generic[T]):
    name: str


class Clock:
    """Real time. A test supplies a subclass that moves faster."""

    def now(self) -> datetime:
        return datetime.now().astimezone()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


@dataclass(frozen=True)
class Approval:
    granted: bool
    reason: str = ""


class Approver(Protocol):
    async def approve(self, call: ToolCall, asks: Sequence[Ask], turn: "Turn") -> Approval | None:
        """The decision about the call, or `None` if nobody is there."""


class Matcher(Protocol):
    async def best(self, query: str, texts: Mapping[str, str], limit: int) -> list[str]:
        """The names of the texts that match the query, best first."""


class Redactor(Protocol):
    def mask(self, text: str) -> str:
        """The text without the secrets that this machine holds."""


APPROVER = Service[Approver]("approver")
CLOCK = Service[Clock]("clock")
EXECUTOR = Service[Executor]("executor")
MATCHER = Service[Matcher]("matcher")
REDACTOR = Service[Redactor]("redactor")
REHEARSAL = Service[bool]("rehearsal")
"""Present in a check-up or a replay, when a plugin should reach and launch nothing."""
SESSIONS = Service[SessionStore]("sessions")
