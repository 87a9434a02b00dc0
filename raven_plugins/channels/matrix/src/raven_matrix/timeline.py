"""A room's new events, with those that a sync has left out."""

import json
from collections.abc import AsyncIterator, Callable

from raven_kernel import Json
from raven_matrix.homeserver import Homeserver
from raven_matrix.rooms import STATE
from raven_matrix.stored import Ledger

PAGE = 100
EVENTS = {"types": ["m.room.message", "m.room.encrypted", *STATE]}
NOTHING = {"not_types": ["*"]}


def sync_filter(limit: int) -> str:
    room = {
        "timeline": {**EVENTS, "limit": limit},
        "state": {"types": STATE},
        "ephemeral": NOTHING,
        "account_data": NOTHING,
    }
    return json.dumps({"room": room, "presence": NOTHING, "account_data": NOTHING})


class Timelines:
    def __init__(self, server: Homeserver, user: str, beat: Callable[[], None]) -> None:
        self._server, self._user, self._beat = server, user, beat

    async def events(self, room: str, timeline: Json, ledger: Ledger) -> AsyncIterator[Json]:
        """Oldest first. A new room is read from Raven's invitation on."""
        latest = timeline.get("events", [])
        gap_end = timeline.get("prev_batch", "") if timeline.get("limited") else ""
        first: list[Json] = []
        if room in ledger.rooms:
            gap_start = ledger.position if gap_end else ""
        elif (after := self._after_arrival(latest, ledger)) is not None:
            gap_start, latest = "", after
        else:
            first, gap_start = await self._find_arrival(room, timeline.get("prev_batch"), ledger)
            gap_end = timeline.get("prev_batch", "")
        for event in first:
            yield event
        while gap_start and gap_start != gap_end:
            page, gap_start = await self._page(room, gap_start, dir="f", to=gap_end)
            for event in page:
                yield event
        for event in latest:
            yield event

    async def _find_arrival(
        self, room: str, token: str | None, ledger: Ledger
    ) -> tuple[list[Json], str]:
        """The rest of the page that has it, and where the next page starts."""
        while token:
            page, earlier = await self._page(room, token, dir="b")
            page.reverse()
            if (after := self._after_arrival(page, ledger)) is not None or not earlier:
                return page if after is None else after, token
            token = earlier
        return [], ""

    def _after_arrival(self, events: list[Json], ledger: Ledger) -> list[Json] | None:
        for number, event in reversed(list(enumerate(events))):
            if self._is_arrival(event) or event["origin_server_ts"] < ledger.first_start * 1000:
                return events[number + 1 :]
        return None

    def _is_arrival(self, event: Json) -> bool:
        if (event["type"], event.get("state_key")) != ("m.room.member", self._user):
            return False
        before = event.get("unsigned", {}).get("prev_content", {}).get("membership")
        return event["content"].get("membership") != "join" or before not in ("join", "invite")

    async def _page(self, room: str, token: str, **params: str) -> tuple[list[Json], str]:
        params |= {"from": token, "filter": json.dumps(EVENTS)}
        page = await self._server.get("rooms", room, "messages", limit=PAGE, **params)
        self._beat()
        # An empty page is not the last one: only a missing `end` says so.
        return page["chunk"], "" if page.get("end") == token else page.get("end", "")
