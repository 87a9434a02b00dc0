"""The caps, and what the user is told about them."""

from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, Field

from raven_kernel import phrase, tr
from raven_token_wise.spending.entries import Amount, Scope

Unit = Literal["dollars", "tokens"]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Tokens = Annotated[int, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]

NAMES = {
    "turn": phrase("The turn's cap"),
    "session": phrase("The session's cap"),
    "day": phrase("Today's cap"),
}
RESETS = {
    "turn": phrase("It starts again with the next message, so you can ask to go on."),
    "session": phrase("It starts again in a new session."),
    "day": phrase("It starts again at midnight, local time."),
}


class Settings(BaseModel):
    max_dollars_per_turn: Dollars | None = None
    max_dollars_per_session: Dollars | None = None
    max_dollars_per_day: Dollars | None = None
    max_tokens_per_turn: Tokens | None = None
    max_tokens_per_session: Tokens | None = None
    max_tokens_per_day: Tokens | None = None
    background_share: Share = 0.8
    warning_share: Share = 0.8


@dataclass(frozen=True)
class Cap:
    """`background` is where work that no person asked for stops."""

    scope: Scope
    unit: Unit
    limit: float
    background: float

    @property
    def setting(self) -> str:
        return f"plugins.token_wise.max_{self.unit}_per_{self.scope}"

    def of(self, amount: Amount) -> float:
        return amount.dollars if self.unit == "dollars" else amount.tokens

    def show(self, value: float) -> str:
        return dollars(value) if self.unit == "dollars" else tr("{n:,} tokens", n=round(value))

    def standing(self, spent: float) -> str:
        return tr(
            "{cap} is {limit}, and {spent} is spent.",
            cap=tr(NAMES[self.scope]),
            limit=self.show(self.limit),
            spent=self.show(spent),
        )

    def warning(self, spent: float) -> str:
        mend = tr("Calls stop at the cap; to raise it, set {setting}.", setting=self.setting)
        return f"{self.standing(spent)} {mend}"

    def refusal(self, spent: float, held: float, needed: float, limit: float) -> str:
        parts = [
            tr("The model was not called: that would take about {n}.", n=self.show(needed)),
            self.standing(spent),
        ]
        if held:
            parts.append(tr("Calls under way may take another {n}.", n=self.show(held)))
        if limit < self.limit:
            text = tr(
                "Background work stops at {n} (plugins.token_wise.background_share).",
                n=self.show(limit),
            )
            parts.append(text)
        if needed <= limit:
            parts.append(tr(RESETS[self.scope]))
        return " ".join([*parts, tr("To raise the cap, set {setting}.", setting=self.setting)])


def caps_of(settings: Settings) -> list[Cap]:
    """The longest first: of several that refuse a call, that one keeps refusing."""
    return [
        # Nobody else draws on a turn's cap, so none of it is kept back.
        Cap(scope, unit, limit, limit * (1 if scope == "turn" else settings.background_share))
        for scope in reversed(get_args(Scope))
        for unit in get_args(Unit)
        if (limit := getattr(settings, f"max_{unit}_per_{scope}")) is not None
    ]


def dollars(value: float) -> str:
    if 0 < value < 0.0001:
        return "<$0.0001"
    return f"${value:,.4f}" if 0 < value < 1 else f"${value:,.2f}"


def not_capped(model: str) -> str:
    return tr(
        "{model} has no known price, so the caps in dollars cannot count or stop its calls. "
        "Give it a `price` table, or set plugins.token_wise.max_tokens_per_day.",
        model=model,
    )
