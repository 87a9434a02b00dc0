"""Admits each model call within the caps, and enters it in the ledger."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Self, TypeVar

from raven_kernel import (
    REHEARSAL,
    Event,
    Model,
    ModelAnswered,
    ModelCalled,
    ModelError,
    ModelFailed,
    ModelRequest,
    ModelResponse,
    Notice,
    Origin,
    Raven,
    RavenError,
    Service,
    SessionDeleted,
    Turn,
    TurnStarted,
    Usage,
    in_thread,
    tr,
)
from raven_prices import caches_for_an_hour, cost_of, may_be_listed
from raven_token_wise.spending.calls import CURRENT, Call, current, follow, new_hold
from raven_token_wise.spending.caps import Settings, caps_of, not_capped
from raven_token_wise.spending.entries import Amount, Entry, Outcome, Root, session_account

if TYPE_CHECKING:
    from raven_token_wise.spending.ledger import Ledger

T = TypeVar("T")
V = TypeVar("V")

HOLD_SECONDS = 15 * 60
PRICE_EVERY = 1000
REMEMBERED = 10_000
MAYBE_BILLED = {"incomplete", "timeout"}


class Spending:
    def __init__(self, raven: Raven, settings: Settings) -> None:
        self._raven, self._settings = raven, settings
        self.caps = caps_of(settings)
        self._units = {cap.unit for cap in self.caps}
        self._roots: dict[str, Root] = {}
        self._told: dict[object, None] = {}
        self._unwritten: list[Entry] = []
        self._unreleased: list[str] = []
        self._pricing: asyncio.Task[None] | None = None
        self._has_list = False

    async def __aenter__(self) -> Self:
        self._raven.listeners.append(follow)
        return self

    async def __aexit__(self, *error: object) -> None:
        self._raven.listeners.remove(follow)
        try:
            self._write()
            if self._pricing:
                await self._pricing
        finally:
            if "_ledger" in vars(self):
                self._ledger.close()

    async def admit(self, request: ModelRequest, turn: Turn) -> None:
        """Raises `ModelError` if the call would cross a cap."""
        if self._raven.find(REHEARSAL):
            return
        if (last := current(turn)) and last.request.purpose == request.purpose:
            # After a fault, the kernel shows a plugin no more of a turn's events.
            await self._end(last, "uncounted")
        call = Call(request, turn)
        if self.caps:
            try:
                await self._reserve(call)
            except ModelError as refusal:
                # Nobody may be reading the replies of background work, and side calls have none.
                if request.purpose != "main" or turn.request.origin != Origin.USER:
                    topic = ("refused", self._today(), turn.request.origin, request.purpose)
                    await self._tell(turn, topic, str(refusal))
                raise
        CURRENT.set(call)

    async def see(self, event: Event, turn: Turn | None) -> None:
        if self._raven.find(REHEARSAL):
            return
        call = current(turn)
        match event:
            case ModelAnswered(request, response) if turn:
                await self._answered(turn, request, response, call)
            case ModelFailed(model=name, kind=kind) if call:
                if kind in MAYBE_BILLED or call.streamed:
                    usage = await call.so_far()
                    await self._enter(call.turn, call.request, call.named(name), usage, "broken")
                call.attempting, call.streamed = False, []
            case ModelCalled(request, response) if call and call.request is request:
                task = asyncio.current_task()
                cancelled = not response and task and task.cancelling()
                await self._end(call, "cancelled" if cancelled else None)
            case TurnStarted() if turn:
                with suppress(RavenError):  # it is looked up again, and told, at the first call
                    self._root(turn)
            case SessionDeleted(session) if self._ledger.file.exists():
                await self.aside(lambda ledger: ledger.forget(session))

    async def aside(self, work: Callable[["Ledger"], T]) -> T:
        """Long work with the ledger, on a thread and a connection of its own."""
        from raven_token_wise.spending.ledger import opened

        def run() -> T:
            with opened(self._raven.home) as ledger:
                return work(ledger)

        return await in_thread(run)

    @cached_property
    def _ledger(self) -> "Ledger":
        from raven_token_wise.spending.ledger import Ledger

        return Ledger(self._raven.home)

    async def _reserve(self, call: Call) -> None:
        priced = "dollars" in self._units
        if priced:
            await self._load_list(call)
        needed = await call.estimate(self._raven.clock.now(), priced)
        try:
            self._write()
            root = self._root(call.turn)
            if priced and self._ledger.has_pending():
                await self.aside(lambda ledger: ledger.price_pending())
            refusal = await self._check_price(call, root) or self._hold(call, root, needed)
        except RavenError as error:
            refusal = tr("The model was not called, since the caps cannot be checked.")
            raise ModelError("billing", f"{refusal} {error}") from error
        if refusal:
            raise ModelError("billing", refusal)

    async def _load_list(self, call: Call) -> None:
        """It takes half a second, which other turns need not wait for."""
        if not self._has_list:
            for model in call.models:
                if not model.price and may_be_listed(model):
                    await in_thread(cost_of, model, Usage())
                    self._has_list = True

    async def _check_price(self, call: Call, root: Root) -> str | None:
        """A person is warned of a model that no cap can stop. Without one, it does not run."""
        if "tokens" in self._units or cost_of(call.model, Usage()) is not None:
            return None
        if root.origin != Origin.USER:
            return f"{tr('Background work was stopped.')} {not_capped(call.model.model)}"
        await self._tell_unpriced(call.turn, root, call.model)
        return None

    def _hold(self, call: Call, root: Root, needed: Amount) -> str | None:
        """Checks and reserves in one transaction, so that two calls cannot share what is left."""
        ledger, now = self._ledger, self._raven.clock.now().timestamp()
        accounts = root.accounts(self._today())
        with ledger.transaction():
            for cap in self.caps:
                account = accounts[cap.scope]
                spent, held = cap.of(ledger.spent(account)), cap.of(ledger.held(account, now))
                limit = cap.limit if root.origin == Origin.USER else cap.background
                # A model that is known to be free goes on when the dollars are gone.
                if spent + held + cap.of(needed) > limit and not _is_free(call, cap.unit):
                    return cap.refusal(spent, held, cap.of(needed), limit)
            ledger.hold(name := new_hold(), now + HOLD_SECONDS, accounts, needed)
        call.hold = name
        return None

    async def _answered(
        self, turn: Turn, sent: ModelRequest, response: ModelResponse, call: Call | None
    ) -> None:
        if call:
            call.attempting = False
        if response.usage != Usage():
            await self._enter(turn, sent, sent.model, response.usage, "answered", call)
        else:
            size = sent.fixed_tokens + sum(each.tokens for each in sent.messages)
            usage = Usage(size, response.message.tokens)
            await self._enter(turn, sent, sent.model, usage, "uncounted", call)

    async def _end(self, call: Call, outcome: Outcome | None) -> None:
        """`outcome` is that of an attempt that is still open, if it may be billed."""
        CURRENT.set(call.outer)
        if outcome and call.attempting:
            usage = await (call.so_far() if outcome == "cancelled" else call.expected())
            await self._enter(call.turn, call.request, call.model, usage, outcome, call)
        elif call.hold:
            self._unreleased.append(call.hold)
            with suppress(RavenError):  # the next call is refused, and says why
                self._write()

    async def _enter(
        self,
        turn: Turn,
        request: ModelRequest,
        model: Model,
        usage: Usage,
        outcome: Outcome,
        ends: Call | None = None,
    ) -> None:
        now, hour = self._raven.clock.now(), caches_for_an_hour(request)
        # Only a cap in dollars needs the price list at once.
        pending = "dollars" not in self._units and not model.price and may_be_listed(model)
        try:
            root = self._root(turn)
        except RavenError:
            root = _own_root(turn)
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
        self._unwritten.append(entry)
        if ends and ends.hold:
            self._unreleased.append(ends.hold)
            ends.hold = None
        try:
            self._write()
            if self.caps and root.origin == Origin.USER:
                await self._warn(turn, entry, model)
        except RavenError as error:
            await self._tell(turn, ("unwritten", entry.day), str(error))

    def _write(self) -> None:
        """What cannot be written is kept for the next time."""
        if not (self._unwritten or self._unreleased):
            return
        with self._ledger.transaction():
            numbers = [self._ledger.add(entry) for entry in self._unwritten]
            for hold in self._unreleased:
                self._ledger.release(hold, self._raven.clock.now().timestamp())
        self._unwritten, self._unreleased = [], []
        if not all(n % PRICE_EVERY for n in numbers) and not self._pricing:
            self._pricing = asyncio.create_task(self._price())

    async def _price(self) -> None:
        """Now and then, so that a report never has many calls to price."""
        with suppress(RavenError):  # whoever needs the prices tries again
            await self.aside(lambda ledger: ledger.price_pending())
        self._pricing = None

    async def _warn(self, turn: Turn, entry: Entry, model: Model) -> None:
        if entry.cost is None and "tokens" not in self._units:
            await self._tell_unpriced(turn, entry.root, model)
        accounts = entry.root.accounts(entry.day)
        for cap in self.caps:
            spent = cap.of(self._ledger.spent(accounts[cap.scope]))
            if spent and spent >= cap.limit * self._settings.warning_share:
                await self._tell(turn, (accounts[cap.scope], cap.unit), cap.warning(spent))

    async def _tell_unpriced(self, turn: Turn, root: Root, model: Model) -> None:
        await self._tell(turn, (root.budget, self._today(), model.model), not_capped(model.model))

    async def _tell(self, turn: Turn, topic: object, text: str) -> None:
        if topic not in self._told:
            _remember(self._told, topic, None)
            await turn.emit(Notice(text, plugin="token_wise"))

    def _root(self, turn: Turn) -> Root:
        request = turn.request
        if not (root := self._roots.get(request.id)):
            if parent := request.parent:
                root = self._roots.get(parent) or self._ledger.root_of(parent)
            root = root or _own_root(turn)
            _remember(self._roots, request.id, root)
        return root

    def _today(self) -> str:
        return self._raven.clock.now().date().isoformat()


SPENDING = Service[Spending]("spending")


def _own_root(turn: Turn) -> Root:
    request = turn.request
    name, budget = "" if request.ephemeral else request.session, session_account(request.session)
    return Root(request.parent or request.id, name, budget, str(request.origin))


def _is_free(call: Call, unit: str) -> bool:
    return unit == "dollars" and all(cost_of(each, Usage(1, 1)) == 0 for each in call.models)


def _remember(memory: dict[T, V], key: T, value: V) -> None:
    memory[key] = value
    if len(memory) > REMEMBERED:
        del memory[next(iter(memory))]
