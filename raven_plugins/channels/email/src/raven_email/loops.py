"""Ends an exchange with an autoresponder that no header gives away."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

HOUR, DAY = 3600, 24 * 3600
BUSY_HOURS_A_DAY = 5
REPEATS = 3
# Longer than a round of any loop that is fast enough to reach a bound by default.
PAUSE_MINUTES = 15

Fate = Literal["sent", "taken", "too often", "too alike", "left"]
"""Raven's own is `sent`. The sender hears of the two with `too`, and not of those then `left`."""


class Past(NamedTuple):
    at: float
    fate: Fate
    echo: str | None


def fate_of(today: Sequence[Past], echo: str | None, arrived: float, hourly: int) -> Fate:
    """`today` is the mail with that person, newest first. One mail with no answer ends a loop."""
    paused = max((each.at for each in today if each.fate == "too often"), default=arrived - DAY)
    if arrived < paused + PAUSE_MINUTES * 60:
        return "left"

    def rounds(seconds: float) -> int:
        """Mail that Raven has not answered is no loop, however much of it there is."""
        fates = [each.fate for each in today if max(paused, arrived - seconds) < each.at <= arrived]
        return min(fates.count("taken"), fates.count("sent"))

    theirs = [each for each in today if each.fate != "sent" and each.at >= paused]
    echoes = [each.echo for each in theirs[:REPEATS]]
    if echo and echoes == [echo] * REPEATS:
        if any(each.fate == "too alike" for each in takewhile(lambda e: e.echo == echo, theirs)):
            return "left"
        if rounds(DAY) >= REPEATS:
            return "too alike"
    if rounds(HOUR) >= hourly or rounds(DAY) >= hourly * BUSY_HOURS_A_DAY:
        return "too often"
    return "taken"
