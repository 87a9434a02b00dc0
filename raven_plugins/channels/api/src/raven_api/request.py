"""A turn's request, with what only this endpoint's callers send."""

from dataclasses import dataclass

from raven_kernel import Message, TurnRequest


@dataclass(frozen=True, kw_only=True)
class ApiRequest(TurnRequest):
    """It carries these itself, so that they reach whichever generation runs the turn."""

    instructions: str = ""
    history: tuple[Message, ...] = ()
