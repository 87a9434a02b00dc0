"""The lines of a trace, as they are read. A field that is empty or zero is not written.

A `Ref` is the id of a payload. `at` and `ms` are milliseconds, the first from the turn's start.
"""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import (
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
)

from raven_kernel import (
    Actor,
    Ask,
    CallStatus,
    ErrorKind,
    Image,
    Json,
    Origin,
    Price,
    Rights,
    Usage,
)

Ref = Annotated[str, Field(pattern=r"^[0-9a-z]{0,64}$")]
Millis = Annotated[float, Field(ge=0, le=1e12)]
# Far enough from the calendar's ends for any time zone and any `Millis`.
Moment = Annotated[
    AwareDatetime, Field(gt=datetime(1900, 1, 1, tzinfo=UTC), lt=datetime(9000, 1, 1, tzinfo=UTC))
]
Counts = Annotated[
    Usage,
    BeforeValidator(
        lambda v: dict(zip(vars(Usage()), v, strict=False)) if isinstance(v, list) else v
    ),
]


class _Data(BaseModel):
    model_config = ConfigDict(frozen=True)


class _Span(_Data):
    trace: Annotated[str, Field(min_length=1)]
    at: Millis = 0
    ms: Millis = 0


class TurnSpan(_Span):
    """Written as the turn starts, so that one that never ends is seen too."""

    span: Literal["turn"]
    start: Moment
    session: str
    parent: str | None = None
    origin: Origin
    request: Ref
    setup: Ref


class HistorySpan(_Span):
    span: Literal["history"]
    messages: Ref = ""


class JoinedSpan(_Span):
    """A message that was taken in before that step, counted from 1."""

    span: Literal["joined"]
    step: int = 0
    request: Ref


class Failure(_Data):
    at: Millis = 0
    model: str
    kind: ErrorKind
    message: str = ""
    retry_after: float | None = None
    window: int | None = None


class ModelSpan(_Span):
    """`input` is the request's messages before they were fitted to the window.

    `model` was asked, and `fallback` answered in its place. With `unpriced` the answer came from
    an address of the user's own, or from a hook, so no vendor's price applies. `price` is the
    user's own, and with `hour_cache` the cache was written for an hour.
    """

    span: Literal["model"]
    model: str
    fallback: str = ""
    unpriced: bool = False
    price: Price | None = None
    hour_cache: bool = False
    purpose: str = "main"
    prompt: Ref
    input: Ref = ""
    output: Ref = ""
    usage: Counts = Usage()
    finish: Literal["stop", "length", "refusal"] = "stop"
    first_word: Millis | None = None
    failures: tuple[Failure, ...] = ()
    chain: Annotated[int, Field(ge=0, le=1000)] = 0
    """If an attempt failed and the request had fallbacks of its own: how many models it had."""


class Settled(_Data):
    """`granted` is `None` if nobody was there."""

    asks: tuple[Ask, ...] = ()
    ms: Millis = 0
    granted: bool | None = None
    reason: str = ""


class ToolSpan(_Span):
    """`n` is its place among the turn's calls, and `result` what the model saw.

    `returned` is the tool's own result if a hook changed it. With `final_only` that is not kept,
    since it was too long, or named files.
    """

    span: Literal["tool"]
    n: int = 0
    name: str = ""
    arguments: Json = {}
    tool: Ref = ""
    status: CallStatus
    result: Ref
    returned: Ref = ""
    final_only: bool = False
    approval: Settled | None = None


class HookSpan(_Span):
    """Only for a hook that decided something, failed or was slow, or that `recalled` context."""

    span: Literal["hook"]
    hook: str
    plugin: str
    decided: str = ""
    recalled: str = ""
    error: str = ""


class RemarkSpan(_Span):
    """Why a plugin did what it did."""

    span: Literal["remark"]
    plugin: str
    text: str = ""


class EndSpan(_Span):
    """`hooks` has the milliseconds that each plugin's hooks took in all."""

    span: Literal["end"]
    status: Literal["answered", "needs_approval", "failed", "cancelled"]
    text: Ref = ""
    error: str = ""
    error_kind: str = ""
    usage: Counts = Usage()
    hooks: dict[str, Millis] = {}


Span = TurnSpan | HistorySpan | JoinedSpan | ModelSpan | ToolSpan | HookSpan | RemarkSpan | EndSpan
_SPAN: TypeAdapter[Span] = TypeAdapter(Annotated[Span, Field(discriminator="span")])


def read_span(fields: Any) -> Span | None:
    """`None` if it is damaged."""
    try:
        return _SPAN.validate_python(fields)
    except ValidationError:
        return None


class Request(_Data):
    id: str
    text: str
    images: tuple[Image, ...] = ()
    actor: Actor = Actor()
    rights: Rights = Rights()


class Setup(_Data):
    """`places` has the paths of the `workspace`, Raven's `home` and the `user`'s."""

    plugins: tuple[str, ...] = ()
    language: Literal["en", "zh"] = "en"
    limits: dict[str, int | float] = {}
    fallbacks: tuple[str, ...] = ()
    places: dict[str, str] = {}


class ToolDefinition(_Data):
    name: str
    description: str = ""
    parameters: Json = {}
    read_only: bool = False
    ask: bool = False
    plugin: str = ""


class Prompt(_Data):
    system: Ref
    tools: tuple[Ref, ...] = ()


class Link(_Data):
    """A list of messages: those of the list `after`, and then these."""

    after: Ref = ""
    add: tuple[Ref, ...]
