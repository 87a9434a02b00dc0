"""Sums the ledger up."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from raven_kernel import Json
from raven_token_wise.spending.caps import Cap
from raven_token_wise.spending.entries import day_account, session_account
from raven_token_wise.spending.ledger import COUNTS, Ledger

_FIGURES = {
    "calls": "calls",
    "unpriced_calls": "unpriced",
    "priced_cost": "cost",
    **{name: name for name in COUNTS},
    **{
        f"{name}_calls": f"calls * (outcome = '{name}')"
        for name in ("cancelled", "broken", "uncounted")
    },
    "counted_input": "input_tokens * (outcome = 'answered')",
}
_SUMS = ", ".join(f"sum({each})" for each in _FIGURES.values())
GROUPS = ("day", "model", "origin", "purpose")


@dataclass(frozen=True)
class Selection:
    since: date = date.min
    until: date = date.max
    session: str | None = None

    @property
    def clause(self) -> tuple[str, list[str]]:
        days = [self.since.isoformat(), self.until.isoformat()]
        if self.session is None:
            return "day BETWEEN ? AND ?", days
        return "day BETWEEN ? AND ? AND root_session = ?", [*days, self.session]


def summary(ledger: Ledger, selection: Selection, sessions: int = 0) -> Json:
    """The total, a table for each of `GROUPS`, and one of the dearest sessions."""
    rows, dearest = [], []
    if ledger.file.exists():
        ledger.price_pending()
        where, values = selection.clause
        keys = ", ".join(GROUPS)
        with ledger.transaction(write=False) as db:
            query = f"SELECT {keys}, {_SUMS} FROM totals WHERE {where} GROUP BY {keys}"
            rows = db.execute(query, values).fetchall()
            query = f"""SELECT root_session, {_SUMS} FROM totals WHERE {where} GROUP BY 1
                ORDER BY sum(cost) DESC, sum(input_tokens + output_tokens) DESC LIMIT ?"""
            dearest = db.execute(query, [*values, sessions]).fetchall()
    found: Json = {"total": _figures([row[len(GROUPS) :] for row in rows])}
    for n, group in enumerate(GROUPS):
        parts = defaultdict(list)
        for row in rows:
            parts[row[n]].append(row[len(GROUPS) :])
        table = [{group: name, **_figures(own)} for name, own in sorted(parts.items())]
        found[f"by_{group}"] = table if group == "day" else sorted(table, key=_weight, reverse=True)
    found["by_session"] = [{"session": row[0] or None, **_figures([row[1:]])} for row in dearest]
    return found


def spent_of(ledger: Ledger, cap: Cap, today: date, session: str | None) -> float | None:
    """`None` for a cap on something that was not named."""
    if cap.scope == "day":
        account = day_account(today.isoformat())
    elif cap.scope == "session" and session:
        account = session_account(session)
    else:
        return None
    return cap.of(ledger.spent(account)) if ledger.file.exists() else 0


def _figures(rows: Sequence[Sequence[float]]) -> Json:
    sums: Json = {name: sum(row[n] for row in rows) for n, name in enumerate(_FIGURES)}
    sums["priced_cost"] = round(sums["priced_cost"], 9)
    counted = sums.pop("counted_input")
    return {
        "cost": None if sums["unpriced_calls"] else sums["priced_cost"],
        **sums,
        "cache_hit_rate": round(sums["cache_read_tokens"] / counted, 4) if counted else None,
    }


def _weight(figures: Json) -> tuple[float, int]:
    return figures["priced_cost"], figures["input_tokens"] + figures["output_tokens"]
