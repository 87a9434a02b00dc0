"""Lets a call start only within the caps, and warns as they come near."""

from raven_kernel import (
    Model,
    ModelError,
    Origin,
    Raven,
    RavenError,
    Turn,
    Usage,
    in_thread,
    tr,
)
from raven_prices import cost_of, may_be_listed
from raven_token_wise.spending.books import Books
from raven_token_wise.spending.calls import Call, new_hold
from raven_token_wise.spending.caps import Settings, caps_of, not_capped
from raven_token_wise.spending.entries import Amount, Entry, Root

HOLD_SECONDS = 15 * 60


class Gate:
    def __init__(self, raven: Raven, settings: Settings, books: Books) -> None:
        self._raven, self._settings, self._books = raven, settings, books
        self.caps = caps_of(settings)
        self.counts_dollars = any(cap.unit == "dollars" for cap in self.caps)
        self._counts_tokens = any(cap.unit == "tokens" for cap in self.caps)
        self._has_list = False

    async def reserve(self, call: Call) -> None:
        """Raises `ModelError` if the call would cross a cap."""
        try:
            refusal = await self._try_to_hold(call)
        except RavenError as error:
            refusal = f"{tr('The model was not called, since the caps cannot be checked.')} {error}"
        if refusal:
            purpose, origin = call.request.purpose, call.turn.request.origin
            # Nobody may be reading the replies of background work, and side calls have none.
            if purpose != "main" or origin != Origin.USER:
                topic = ("refused", self._books.today, origin, purpose)
                await self._books.tell_once(call.turn, topic, refusal)
            raise ModelError("cap", refusal)

    async def warn(self, turn: Turn, entry: Entry, model: Model) -> None:
        if entry.cost is None and not self._counts_tokens:
            await self._tell_unpriced(turn, entry.root, model)
        accounts = entry.root.accounts(entry.day)
        for cap in self.caps:
            account = accounts[cap.scope]
            spent = cap.of(self._books.ledger.spent(account))
            if spent and spent >= cap.limit * self._settings.warning_share:
                await self._books.tell_once(turn, (account, cap.unit), cap.warning(spent))

    async def _try_to_hold(self, call: Call) -> str | None:
        """Gives the refusal, if there is one."""
        books = self._books
        books.settle(call)
        root = books.root(call.turn)
        if self.counts_dollars:
            await self._load_list(call)
            if books.ledger.has_pending():
                await books.aside(lambda ledger: ledger.price_pending())
        if refusal := await self._check_price(call, root):
            return refusal
        refusal = self._hold(call, root, await call.input_tokens())
        # The history may be cut to far less than the window. Since a cut can ask a model, it is
        # made early only where it could change the answer.
        least = self._estimate(call, call.request.fixed_tokens) if refusal else None
        if least and not call.sent and not self._refusal(call, root, least):
            call.sent = await self._raven.models.fit(call.request, call.turn)
            return self._hold(call, root, await call.input_tokens())
        return refusal

    async def _load_list(self, call: Call) -> None:
        """It takes half a second, which other turns need not wait for."""
        if not (self._has_list or call.model.price) and may_be_listed(call.model):
            await in_thread(cost_of, call.model, Usage())
            self._has_list = True

    async def _check_price(self, call: Call, root: Root) -> str | None:
        """A person is warned of a model that no cap can stop. Without one, it does not run."""
        if self._counts_tokens or cost_of(call.model, Usage()) is not None:
            return None
        if root.origin != Origin.USER:
            return f"{tr('Background work was stopped.')} {not_capped(call.model.model)}"
        await self._tell_unpriced(call.turn, root, call.model)
        return None

    def _estimate(self, call: Call, size: int) -> Amount:
        return call.estimate(size, self._raven.clock.now(), self.counts_dollars)

    def _hold(self, call: Call, root: Root, size: int) -> str | None:
        """Checks and reserves in one transaction, so that two calls cannot share what is left."""
        ledger, needed = self._books.ledger, self._estimate(call, size)
        with ledger.transaction():
            if refusal := self._refusal(call, root, needed):
                return refusal
            until = self._raven.clock.now().timestamp() + HOLD_SECONDS
            ledger.hold(name := new_hold(), until, root.accounts(self._books.today), needed)
        call.hold = name
        return None

    def _refusal(self, call: Call, root: Root, needed: Amount) -> str | None:
        ledger, now = self._books.ledger, self._raven.clock.now().timestamp()
        accounts = root.accounts(self._books.today)
        for cap in self.caps:
            account = accounts[cap.scope]
            spent, held = cap.of(ledger.spent(account)), cap.of(ledger.held(account, now))
            limit = cap.limit if root.origin == Origin.USER else cap.background
            # A model that is known to be free goes on when the dollars are gone.
            if spent + held + cap.of(needed) > limit and not _is_free(call, cap.unit):
                return cap.refusal(spent, held, cap.of(needed), limit)
        return None

    async def _tell_unpriced(self, turn: Turn, root: Root, model: Model) -> None:
        topic = (root.budget, self._books.today, model.model)
        await self._books.tell_once(turn, topic, not_capped(model.model))


def _is_free(call: Call, unit: str) -> bool:
    return unit == "dollars" and cost_of(call.model, Usage(1, 1)) == 0
