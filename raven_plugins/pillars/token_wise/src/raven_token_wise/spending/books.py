"""One process's dealings with the ledger: whom a call is charged to, and what is yet to write."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from raven_kernel import Notice, Raven, RavenError, Turn, in_thread
from raven_token_wise.spending.calls import Call
from raven_token_wise.spending.entries import Entry, Root, session_account

if TYPE_CHECKING:
    from raven_token_wise.spending.ledger import Ledger

T = TypeVar("T")
V = TypeVar("V")

PRICE_EVERY = 1000
TOPICS_KEPT = 10_000
# The ledger knows the roots of older turns.
ROOTS_KEPT = 500


class Books:
    def __init__(self, raven: Raven) -> None:
        self._raven = raven
        self._roots: dict[str, Root] = {}
        self._told: dict[object, None] = {}
        self._unwritten: list[Entry] = []
        self._unreleased: list[str] = []
        self._pricing: asyncio.Task[None] | None = None

    @cached_property
    def ledger(self) -> "Ledger":
        from raven_token_wise.spending.ledger import Ledger

        return Ledger(self._raven.home)

    @property
    def today(self) -> str:
        return self._raven.clock.now().date().isoformat()

    async def close(self) -> None:
        try:
            self._write()
            if self._pricing:
                await self._pricing
        finally:
            if "ledger" in vars(self):
                self.ledger.close()

    async def aside(self, work: Callable[["Ledger"], T]) -> T:
        """Long work with the ledger, on a thread and a connection of its own."""
        from raven_token_wise.spending.ledger import opened

        def run() -> T:
            with opened(self._raven.home) as ledger:
                return work(ledger)

        return await in_thread(run)

    def root(self, turn: Turn) -> Root:
        request = turn.request
        if not (root := self._roots.get(request.id)):
            if parent := request.parent:
                root = self._roots.get(parent) or self.ledger.root_of(parent)
            root = root or own_root(turn)
            _remember(self._roots, request.id, root, ROOTS_KEPT)
        return root

    def settle(self, call: Call | None, *entries: Entry) -> None:
        """The entries take the place of what was reserved for the call."""
        self._unwritten += entries
        if call and call.hold:
            self._unreleased.append(call.hold)
            call.hold = None
        self._write()

    def _write(self) -> None:
        """What cannot be written is kept for the next time."""
        if not (self._unwritten or self._unreleased):
            return
        with self.ledger.transaction():
            numbers = [self.ledger.add(entry) for entry in self._unwritten]
            for hold in self._unreleased:
                self.ledger.release(hold, self._raven.clock.now().timestamp())
        self._unwritten, self._unreleased = [], []
        if not all(n % PRICE_EVERY for n in numbers) and not self._pricing:
            self._pricing = asyncio.create_task(self._price())

    async def tell_once(self, turn: Turn, topic: object, text: str) -> None:
        if topic not in self._told:
            _remember(self._told, topic, None, TOPICS_KEPT)
            await turn.emit(Notice(text, plugin="token_wise"))

    async def _price(self) -> None:
        """Now and then, so that a report never has many calls to price."""
        with suppress(RavenError):  # whoever needs the prices tries again
            await self.aside(lambda ledger: ledger.price_pending())
        self._pricing = None


def own_root(turn: Turn) -> Root:
    request = turn.request
    name, budget = "" if request.ephemeral else request.session, session_account(request.session)
    return Root(request.parent or request.id, name, budget, str(request.origin))


def _remember(memory: dict[T, V], key: T, value: V, most: int) -> None:
    memory[key] = value
    if len(memory) > most:
        del memory[next(iter(memory))]
