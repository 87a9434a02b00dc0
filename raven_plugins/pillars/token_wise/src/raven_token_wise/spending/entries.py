"""What the ledger holds about a call, and whose budgets the call is charged to."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Literal, NamedTuple

Scope = Literal["turn", "session", "day"]
Outcome = Literal["answered", "uncounted", "cancelled", "broken"]
"""The vendor counted the tokens of an `answered` call. Those of the others are estimates."""


class Amount(NamedTuple):
    dollars: float = 0
    tokens: int = 0


class Root(NamedTuple):
    """The turn that no other started. `session` is empty if it is ephemeral, and `budget` not."""

    turn: str
    session: str
    budget: str
    origin: str

    def accounts(self, day: str) -> dict[Scope, str]:
        return {"turn": f"turn {self.turn}", "session": self.budget, "day": day_account(day)}


@dataclass(frozen=True, kw_only=True)
class Entry:
    """`cost` is `None` without a price, and while it is `pending`: yet to be found in the list."""

    at: float
    day: str
    turn: str
    session: str
    root: Root
    origin: str
    purpose: str
    model: str
    outcome: Outcome
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    hour_cache: bool
    cost: float | None
    pending: bool


def session_account(session: str) -> str:
    return f"session {sha256(session.encode(errors='replace')).hexdigest()[:16]}"


def day_account(day: str) -> str:
    return f"day {day}"
