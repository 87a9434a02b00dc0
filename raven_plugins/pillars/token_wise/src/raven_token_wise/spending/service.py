"""Follows each model call from the gate to its entry in the ledger."""

import asyncio
from contextlib import suppress
from typing import Self

from raven_kernel import (
    REHEARSAL,
    Deny,
    Event,
    Model,
    ModelAnswered,
    ModelCalled,
    ModelError,
    ModelFailed,
    ModelRequest,
    ModelResponse,
    Origin,
    Raven,
    RavenError,
    Service,
    SessionDeleted,
    Turn,
    TurnStarted,
    Usage,
)
from raven_prices import caches_for_an_hour, cost_of, may_be_listed
from raven_token_wise.spending.books import Books, own_root
from raven_token_wise.spending.calls import CURRENT, Call, current, follow, size_of
from raven_token_wise.spending.caps import Settings
from raven_token_wise.spending.entries import Entry, Outcome
from raven_token_wise.spending.gate import Gate

MAYBE_BILLED = {"incomplete", "timeout"}


class Spending:
    def __init__(self, raven: Raven, settings: Settings) -> None:
        self._raven = raven
        self.books = Books(raven)
        self.gate = Gate(raven, settings, self.books)

    async def __aenter__(self) -> Self:
        self._raven.listeners.append(follow)
        return self

    async def __aexit__(self, *error: object) -> None:
        self._raven.listeners.remove(follow)
        await self.books.close()

    async def admit(self, request: ModelRequest, turn: Turn) -> None:
        """Raises `ModelError` if the call would cross a cap."""
        if self._raven.find(REHEARSAL):
            return
        if (last := current(turn)) and last.request.purpose == request.purpose:
            # After a fault, the kernel shows a plugin no more of a turn's events.
            await self._end(last, "uncounted")
        call = Call(request, turn)
        if self.gate.caps:
            await self.gate.reserve(call)
        CURRENT.set(call)

    async def attempt(self, fitted: ModelRequest, turn: Turn) -> Deny | None:
        """A fallback needs a reservation of its own, and so does a retry after a billed attempt."""
        if not (call := current(turn)) or call.request.memo is not fitted.memo:
            return None
        covered = call.hold and call.model == fitted.model
        call.sent, call.model = fitted, fitted.model
        if self.gate.caps and not covered:
            try:
                await self.gate.reserve(call)
            except ModelError as refusal:
                return Deny(str(refusal))
        # A side call does not say when its attempts begin.
        call.attempting = fitted.purpose != "main"
        return None

    async def see(self, event: Event, turn: Turn | None) -> None:
        if self._raven.find(REHEARSAL):
            return
        call = current(turn)
        match event:
            case ModelAnswered(request, response) if turn:
                await self._answered(turn, request, response, call)
            case ModelFailed(kind=kind) if call:
                if kind in MAYBE_BILLED or call.streamed:
                    usage = await call.so_far()
                    await self._enter(call.turn, call.request, call.model, usage, "broken", call)
                call.attempting, call.streamed = False, []
            case ModelCalled(request, response) if call and call.request is request:
                task = asyncio.current_task()
                cancelled = not response and task and task.cancelling()
                await self._end(call, "cancelled" if cancelled else None)
            case TurnStarted() if turn:
                with suppress(RavenError):  # it is looked up again, and told, at the first call
                    self.books.root(turn)
            case SessionDeleted(session) if self.books.ledger.file.exists():
                await self.books.aside(lambda ledger: ledger.forget(session))

    async def _answered(
        self, turn: Turn, sent: ModelRequest, response: ModelResponse, call: Call | None
    ) -> None:
        if call:
            call.attempting = False
        if response.usage != Usage():
            await self._enter(turn, sent, sent.model, response.usage, "answered", call)
        else:
            usage = Usage(size_of(sent), response.message.tokens)
            await self._enter(turn, sent, sent.model, usage, "uncounted", call)

    async def _end(self, call: Call, outcome: Outcome | None) -> None:
        """`outcome` is that of an attempt that is still open, if it may be billed."""
        CURRENT.set(call.outer)
        if outcome and call.attempting:
            usage = await (call.so_far() if outcome == "cancelled" else call.expected())
            await self._enter(call.turn, call.request, call.model, usage, outcome, call)
        elif call.hold:
            with suppress(RavenError):  # the next call is refused, and says why
                self.books.settle(call)

    async def _enter(
        self,
        turn: Turn,
        request: ModelRequest,
        model: Model,
        usage: Usage,
        outcome: Outcome,
        call: Call | None,
    ) -> None:
        now, hour = self._raven.clock.now(), caches_for_an_hour(request)
        # Only a cap in dollars needs the price list at once.
        pending = not (self.gate.counts_dollars or model.price) and may_be_listed(model)
        try:
            root = self.books.root(turn)
        except RavenError:
            root = own_root(turn)
        entry = Entry(
            at=now.timestamp(),
            day=now.date().isoformat(),
            turn=turn.request.id,
            session="" if turn.request.ephemeral else turn.request.session,
            root=root,
            origin=str(turn.request.origin),
            purpose=request.purpose,
            model=model.model,
            outcome=outcome,
            hour_cache=hour,
            cost=None if pending else cost_of(model, usage, now, hour=hour),
            pending=pending,
            **vars(usage),
        )
        try:
            self.books.settle(call, entry)
            if self.gate.caps and root.origin == Origin.USER:
                await self.gate.warn(turn, entry, model)
        except RavenError as error:
            await self.books.tell_once(turn, ("unwritten", entry.day), str(error))


SPENDING = Service[Spending]("spending")
