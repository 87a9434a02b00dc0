"""What hooks return. A hook changes a turn in no other way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from raven_kernel.tools import Tool


@dataclass(frozen=True, kw_only=True)
class Decision:
    """A phase's result. Returning a plain string means `Decision(text=...)`.

    answer    ends the turn with this reply, and ends the chain of hooks
    rollback  takes the iteration back and asks the model again, and ends the chain
    text      replaces the phase's text
    tools     replaces the tools, for this iteration
    note      is said to the model before its next step
    """

    answer: str | None = None
    rollback: bool = False
    text: str | None = None
    tools: "Sequence[Tool] | None" = None
    note: str | None = None


@dataclass(frozen=True)
class Deny:
    reason: str


@dataclass(frozen=True)
class Ask:
    """`scope` names the right that is asked for, so that a lasting approval covers only that.

    It is the gate's plugin's name, unless it is given.
    """

    reason: str
    scope: str = ""
