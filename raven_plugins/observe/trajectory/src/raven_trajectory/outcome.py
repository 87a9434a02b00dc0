"""What the live side of a replay did."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from raven_kernel import Message, Reply, ToolCall
from raven_trajectory.comparing import Divergence


@dataclass(frozen=True)
class Handover:
    """The turn at which a replay stopped for a real model, with its history in recorded paths."""

    turn: str
    messages: Sequence[Message]
    places: dict[str, str]


@dataclass
class Outcome:
    """Over all of an attempt's turns. `stopped` says why it did not reach the recording's end.

    `requests` has the messages of each of the loop's model calls that was asked to be kept.
    """

    divergences: list[Divergence] = field(default_factory=list)
    steps: int = 0
    requests: dict[int, Sequence[Message]] = field(default_factory=dict)
    calls: list[ToolCall] = field(default_factory=list)
    replies: list[Reply] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    stopped: Literal["diverged", "exhausted", "live"] | None = None
    handover: Handover | None = None
