"""What one plugin offers another: a typed key with a protocol."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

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
    async def approve(self, call: ToolCall, reason: str, turn: "Turn") -> Approval | None:
        """A person's decision about the call, or `None` if nobody is there."""


@dataclass(frozen=True)
class Completed:
    """A finished command. `exit_code` is `None` if its time ran out."""

    output: str
    exit_code: int | None


class Executor(Protocol):
    sandboxed: bool

    async def run(
        self, command: str, *, folder: Path, environment: Mapping[str, str], seconds: float
    ) -> Completed:
        """Run a shell command with no input and bounded output, and leave no process behind."""


APPROVER = Service[Approver]("approver")
CLOCK = Service[Clock]("clock")
EXECUTOR = Service[Executor]("executor")
SESSIONS = Service[SessionStore]("sessions")
