"""Puts strangers on the waiting list. Only the first message of each costs a write or a reply."""

from datetime import datetime, timedelta

from raven_access.names import can_be_typed, new_code
from raven_access.roster import Request, Roster, editing, load
from raven_kernel import Raven, in_thread

LASTS = timedelta(days=1)
MOST_WAITING = 50


async def ask_to_join(address: str, name: str, raven: Raven, *, group: bool) -> str | None:
    """The code of a new request. `None` if there is one already, or no room."""
    now = raven.clock.now()

    def add() -> str | None:
        with editing(raven.home) as roster:
            if not _may_ask(address, roster, now):
                return None
            request = Request(address=address, name=name, group=group, expires=now + LASTS)
            roster.requests = {(code := new_code(2)): request, **roster.waiting(now)}
            return code

    return await in_thread(add) if _may_ask(address, load(raven.home), now) else None


def full_channels(roster: Roster, now: datetime) -> set[str]:
    """Nobody is pushed off the list, or a crowd could get codes for ever."""
    channels = [each.address.partition(":")[0] for each in roster.waiting(now).values()]
    return {each for each in set(channels) if channels.count(each) >= MOST_WAITING}


def _may_ask(address: str, roster: Roster, now: datetime) -> bool:
    return (
        can_be_typed(address)
        and address not in roster.blocked
        and all(each.address != address for each in roster.waiting(now).values())
        and address.partition(":")[0] not in full_channels(roster, now)
    )
