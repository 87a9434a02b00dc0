"""Anybody may invite Raven, since that is how a stranger pairs. So strangers get few rooms."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from raven_channels import RetryLater, Undeliverable
from raven_kernel import Json, RavenError
from raven_matrix.homeserver import Homeserver
from raven_matrix.stored import Ledger, Trial

MOST_ROOMS = 1000
MOST_TRIALS = 20
MOST_TRIALS_EACH = 3
TRIAL_SECONDS = 3600
MOST_ATTEMPTS = 5
MOST_DECLINED = 100
# Messages wait meanwhile, and a room on a dead server must not hold them up for long.
SECONDS_A_ROUND = 10


class Invitations:
    def __init__(
        self, server: Homeserver, user: str, ledger: Ledger, beat: Callable[[], None]
    ) -> None:
        self._server, self._user, self._ledger, self._beat = server, user, ledger, beat

    def weigh(self, rooms: Json, now: float) -> None:
        """Takes the rooms of a sync. It only decides, so that this can be stored before `act`."""
        ledger = self._ledger
        # The trial of a room that Raven was put out of runs on, or it could be had again at once.
        ledger.rooms -= {*rooms.get("leave", ()), *rooms.get("invite", ())}
        ledger.rooms |= {*rooms.get("join", ())}
        for room, news in rooms.get("invite", {}).items():
            inviter = self._inviter(news.get("invite_state", {}).get("events", ()))
            fits = len(ledger.rooms) + len(ledger.joining) < MOST_ROOMS
            if fits and (inviter in ledger.known or self._begin_trial(room, inviter, now)):
                ledger.joining[room] = 0
                ledger.leaving = [each for each in ledger.leaving if each != room]
            elif len(ledger.leaving) < MOST_DECLINED:
                ledger.leaving.append(room)

    async def act(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(SECONDS_A_ROUND):
                for room in sorted(joining := self._ledger.joining, key=joining.__getitem__):
                    await self._join(room)
                for room in list(self._ledger.leaving):
                    await self._leave(room)
        self._beat()

    async def _join(self, room: str) -> None:
        joining = self._ledger.joining
        joining[room] += 1
        over = joining[room] > MOST_ATTEMPTS
        try:
            if not over:
                await self._server.post("rooms", room, "join", body={})
        except RetryLater:
            joining[room] -= 1
            return
        except Undeliverable:
            over = True
        except RavenError:
            return
        del joining[room]
        if over:
            self._ledger.leaving.append(room)

    async def _leave(self, room: str) -> None:
        leaving = self._ledger.leaving
        leaving.append(leaving.pop(leaving.index(room)))  # one that hangs is last in the next round
        with suppress(RavenError):
            with suppress(Undeliverable):
                await self._server.post("rooms", room, "leave", body={})
            leaving.remove(room)

    def _inviter(self, state: list[Json]) -> str:
        """The last such event is the homeserver's own. The inviter's server chose the others."""
        own = ("m.room.member", self._user)
        senders = [e.get("sender") for e in state if (e.get("type"), e.get("state_key")) == own]
        return str(senders[-1]) if senders else ""

    def _begin_trial(self, room: str, inviter: str, now: float) -> bool:
        trials = self._ledger.trials
        if room in trials:
            return True
        theirs = [id for id, trial in trials.items() if trial.inviter == inviter]
        if len(theirs) >= MOST_TRIALS_EACH or len(trials) >= MOST_TRIALS:
            oldest = theirs[0] if len(theirs) >= MOST_TRIALS_EACH else next(iter(trials))
            if now - trials[oldest].since < TRIAL_SECONDS:
                return False
            del trials[oldest]
            self._ledger.joining.pop(oldest, None)
            self._ledger.leaving.append(oldest)
        trials[room] = Trial(inviter=inviter, since=now)
        return True
