"""Decides what the vendor is asked to cache. Each provider writes that in its own format."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Literal

from pydantic import BaseModel

from raven_kernel import Caching, Message, ModelRequest, Turn, split_tail


class Settings(BaseModel):
    cache: bool = True
    ttl: Literal["5m", "1h"] = "5m"


def with_breakpoints(request: ModelRequest, turn: Turn, settings: Settings) -> ModelRequest | None:
    """Marks on the tools, the system text, the end of the request before, and the end of this one.

    The vendor looks only 20 blocks back from a mark, so after a step of many calls it is the third
    that finds the entry.
    """
    if not settings.cache or request.caching:
        return None
    messages, main = request.messages, request.purpose == "main"
    end = len(split_tail(messages)[0])
    before = sent_before(messages, end)
    if not (main or request.tools or before):
        # One question with one answer: no request will begin with it, and a write costs extra.
        return None
    # Most side loops end at their first answer, so only one that goes on has its messages written.
    ends = (before, end) if main or before else ()
    caching = Caching(
        key=_key(request, turn),
        # A side loop's steps are seconds apart, and then it is over.
        ttl=settings.ttl if main else "5m",
        tools=bool(request.tools),
        system=bool(request.system),
        after=tuple(count - 1 for count in ends if count),
    )
    return replace(request, caching=caching)


def sent_before(messages: Sequence[Message], end: int) -> int:
    """How many messages the request before had: all up to the model's last answer."""
    return next((n for n in range(end - 1, 0, -1) if messages[n].role == "assistant"), 0)


def _key(request: ModelRequest, turn: Turn) -> str:
    """From the first turn's random id. A session's name could be guessed from its hash."""
    history = turn.session.messages
    first = history[0].turn if history else turn.request.id
    return sha256(ascii((request.purpose, first)).encode()).hexdigest()[:32]
