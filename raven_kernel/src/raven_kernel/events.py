"""What can be seen of a running Raven. Everything that watches a turn reads these."""

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal

from raven_kernel.errors import ErrorKind
from raven_kernel.messages import Message, ToolCall, ToolResult, Usage

if TYPE_CHECKING:
    from raven_kernel.decisions import Ask
    from raven_kernel.providers import ModelRequest, ModelResponse
    from raven_kernel.services import Approval
    from raven_kernel.tools import Tool
    from raven_kernel.turns import Reply, TurnRequest


class Event:
    """`type` is the class's name in snake case. Only hooks see an `internal` event."""

    type: ClassVar[str]
    internal: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        cls.type = re.sub(r"\B(?=[A-Z])", "_", cls.__name__).lower()


@dataclass(frozen=True)
class TurnStarted(Event):
    """A turn has left its queue."""

    request: "TurnRequest"


@dataclass(frozen=True)
class RequestJoined(Event):
    """A message that came during the turn is about to be taken in."""

    request: "TurnRequest"


@dataclass(frozen=True)
class ModelStarted(Event):
    """An attempt begins. Text streamed since the last `MessageAdded` is void."""

    model: str


@dataclass(frozen=True)
class TextDelta(Event):
    """A piece of the answer."""

    text: str


@dataclass(frozen=True)
class ReasoningDelta(Event):
    """A piece of the model's reasoning."""

    text: str


@dataclass(frozen=True)
class ModelFinished(Event):
    """An attempt has succeeded."""

    model: str
    usage: Usage


@dataclass(frozen=True)
class ModelFailed(Event):
    """An attempt has failed. Another may follow."""

    model: str
    purpose: str
    kind: ErrorKind
    message: str
    retry_after: float | None
    window: int | None


@dataclass(frozen=True)
class ModelAnswered(Event):
    """Internal. A provider has answered, and will bill for it. `request` is as it was sent."""

    internal = True
    request: "ModelRequest"
    response: "ModelResponse"


@dataclass(frozen=True)
class ModelCalled(Event):
    """Internal. A call is over, with all its attempts; `response` is `None` if it got none."""

    internal = True
    request: "ModelRequest"
    response: "ModelResponse | None"
    seconds: float


@dataclass(frozen=True)
class MessageAdded(Event):
    """A message has been stored."""

    message: Message


@dataclass(frozen=True)
class ToolStarted(Event):
    """Once for each call, before its gates."""

    call: ToolCall


@dataclass(frozen=True)
class ApprovalSettled(Event):
    """A call's asks have had their answer; `approval` is `None` if nobody was there."""

    call_id: str
    asks: "tuple[Ask, ...]"
    approval: "Approval | None"
    seconds: float


@dataclass(frozen=True)
class ToolProgress(Event):
    """A running tool says how far it has got."""

    call_id: str
    text: str
    fraction: float | None = None


@dataclass(frozen=True)
class ToolReturned(Event):
    """Internal. A call's result before any hook has changed it, or masked a secret in it."""

    internal = True
    call: ToolCall
    tool: "Tool | None"
    result: ToolResult


@dataclass(frozen=True)
class ToolFinished(Event):
    """Once for each call, also a denied one."""

    call: ToolCall
    result: ToolResult


@dataclass(frozen=True)
class Notice(Event):
    """Something that the person should know: a retry, a failed plugin, a download."""

    text: str
    level: Literal["info", "warning"] = "warning"
    plugin: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Remark(Event):
    """Why a plugin did what it did. It goes into the trace, and interrupts nobody."""

    plugin: str
    text: str


@dataclass(frozen=True)
class TurnEnded(Event):
    """The reply is about to be delivered."""

    reply: "Reply"


@dataclass(frozen=True)
class SessionDeleted(Event):
    """Whatever a plugin keeps about that session should go too."""

    session: str
