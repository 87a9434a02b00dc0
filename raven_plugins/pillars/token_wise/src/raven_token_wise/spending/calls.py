"""A model call that is under way, and estimates of what it takes."""

import os
from contextvars import ContextVar
from datetime import datetime

from raven_kernel import (
    Event,
    Model,
    ModelRequest,
    ModelStarted,
    ReasoningDelta,
    TextDelta,
    Turn,
    Usage,
    estimate_tokens,
)
from raven_prices import cost_of
from raven_token_wise.spending.entries import Amount

ANSWER_TOKENS = 1000


class Call:
    """Calls nest, as when a plugin asks a model how to fit another call's history."""

    def __init__(self, request: ModelRequest, turn: Turn) -> None:
        self.request, self.turn, self.outer = request, turn, CURRENT.get()
        self.model = request.model
        self.hold: str | None = None
        self.streamed: list[str] = []
        # A side call does not say when its attempts begin.
        self.attempting = request.purpose != "main"

    @property
    def models(self) -> tuple[Model, ...]:
        own = self.request.fallbacks
        return self.request.model, *(self.turn.raven.settings.fallbacks if own is None else own)

    def named(self, name: str) -> Model:
        return next((each for each in self.models if each.model == name), self.model)

    async def so_far(self) -> Usage:
        return Usage(await self._input_tokens(), estimate_tokens("".join(self.streamed)))

    async def expected(self) -> Usage:
        answer = min(self.model.max_output_tokens or ANSWER_TOKENS, ANSWER_TOKENS)
        return Usage(await self._input_tokens(), answer)

    async def estimate(self, now: datetime, priced: bool) -> Amount:
        """As if the cache missed, and the dearest model answered."""
        expected = await self.expected()
        size, answer = expected.input_tokens, expected.output_tokens
        usage = Usage(size, answer, cache_write_tokens=size)
        costs = [cost_of(model, usage, now) or 0 for model in self.models if priced]
        return Amount(max(costs, default=0), size + answer)

    async def _input_tokens(self) -> int:
        room = await self.turn.raven.models.room(self.request)
        history = 0
        for message in reversed(self.request.messages):
            if (history := history + message.tokens) >= room:
                break
        return self.request.fixed_tokens + min(history, room)


CURRENT = ContextVar[Call | None]("call", default=None)


def current(turn: Turn | None) -> Call | None:
    call = CURRENT.get()
    return call if call and call.turn is turn else None


def follow(event: Event, turn: Turn | None) -> None:
    """A listener, since a hook for each streamed word would cost far more."""
    if isinstance(event, TextDelta | ReasoningDelta):
        if call := current(turn):
            call.streamed.append(event.text)
    elif isinstance(event, ModelStarted) and (call := current(turn)):
        call.model, call.attempting, call.streamed = call.named(event.model), True, []


def new_hold() -> str:
    return os.urandom(8).hex()
