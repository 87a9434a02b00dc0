"""A model call that is under way, and estimates of what it takes."""

import os
from contextvars import ContextVar
from datetime import datetime

from raven_kernel import (
    Event,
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
        self.sent: ModelRequest | None = None
        """The request as it was fitted for the last attempt."""
        self.attempting = False

    async def so_far(self) -> Usage:
        return Usage(await self.input_tokens(), estimate_tokens("".join(self.streamed)))

    async def expected(self) -> Usage:
        return Usage(await self.input_tokens(), self._answer_tokens)

    def estimate(self, size: int, now: datetime, priced: bool) -> Amount:
        """As if the cache missed."""
        answer = self._answer_tokens
        usage = Usage(size, answer, cache_write_tokens=size)
        cost = cost_of(self.model, usage, now) if priced else None
        return Amount(cost or 0, size + answer)

    async def input_tokens(self) -> int:
        """Before the request is fitted, the most that it can be."""
        if self.sent:
            return size_of(self.sent)
        room = await self.turn.raven.models.room(self.request)
        history = 0
        for message in reversed(self.request.messages):
            if (history := history + message.tokens) >= room:
                break
        return self.request.fixed_tokens + min(history, room)

    @property
    def _answer_tokens(self) -> int:
        return min(self.model.max_output_tokens or ANSWER_TOKENS, ANSWER_TOKENS)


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
        call.attempting, call.streamed = True, []


def size_of(request: ModelRequest) -> int:
    return request.fixed_tokens + sum(each.tokens for each in request.messages)


def new_hold() -> str:
    return os.urandom(8).hex()
