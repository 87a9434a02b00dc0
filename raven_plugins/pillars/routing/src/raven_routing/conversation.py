"""What is kept with a session: the last choice, the size, and whose caches are warm."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from raven_kernel import (
    Message,
    Model,
    ModelAnswered,
    ModelRequest,
    Note,
    Turn,
    Usage,
)
from raven_routing.follow_ups import is_follow_up

NAME = "routing"
VERSION = 1
LIFETIMES = {"5m": 300, "1h": 3600}
SHORTEST_CACHED = 1024
TYPICAL_ANSWER = 500
NOTE_EVERY_SECONDS = 60


@dataclass(frozen=True)
class Past:
    """Models are given by their `identity`, sizes are estimated tokens, times are Unix seconds.

    chosen  for the last turn, even if a fallback answered
    source  that turn's origin and channel
    tokens  the last request as it was sent, and its answer
    seen    how many of the session's messages that accounts for
    caches  for each model, how much of the conversation it has cached, and until when
    writes  whether a vendor has billed for writing to its cache
    """

    chosen: str = ""
    source: str = ""
    tokens: int = 0
    seen: int = 0
    at: float = 0
    caches: dict[str, list[float]] = field(default_factory=dict)
    writes: bool = False

    @classmethod
    def of(cls, turn: Turn) -> Self:
        note = turn.session.notes.get(NAME)
        data = dict(note.data) if note else {}
        return cls(**data) if data.pop("version", None) == VERSION else cls()


class Conversation:
    """As a turn finds it, before its message has joined."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self.past = Past.of(turn)
        self._now = turn.raven.clock.now().timestamp()

    @cached_property
    def tokens(self) -> int:
        """Of the request that is about to be made."""
        request, past, history = self._turn.request, self.past, self._turn.session.messages
        new = Message("user", request.text, images=request.images)
        known, rest = (past.tokens, history[past.seen :]) if history else (0, [])
        return known + sum(each.tokens for each in (*rest, new))

    def last_of(self, models: list[Model]) -> Model | None:
        """The one that had the last turn. A fork, or a session from before routing, has no note."""
        if self.past.chosen:
            return next((each for each in models if each.identity == self.past.chosen), None)
        name = next(
            (each.model for each in reversed(self._turn.session.messages) if each.model), ""
        )
        return next((each for each in models if each.model == name), None)

    @property
    def carries_on(self) -> bool:
        """Whether the message is a follow-up to the last turn, or a command such as /context."""
        request = self._turn.request
        if (
            request.text[:1] == "/"
            and request.text.split()[0][1:] in self._turn.raven.slash_commands
        ):
            return True
        same = self.past.source in ("", _source(self._turn))
        return same and not request.images and is_follow_up(request.text)

    def cached(self, identity: str) -> int:
        tokens, until = self.past.caches.get(identity, (0, 0))
        return min(int(tokens), self.tokens) if until > self._now else 0

    def usage(self, model: Model, warm: bool = True) -> Usage:
        """What the next call to that model is likely to be billed for."""
        read = self.cached(model.identity) if warm else 0
        written = self.tokens - read if self.past.writes and _is_claude(model) else 0
        return Usage(self.tokens, TYPICAL_ANSWER, read, written)


async def remember(event: ModelAnswered, turn: Turn) -> None:
    """At a turn's first and last steps. In between only seldom, in case it is cut short."""
    request, response, past = event.request, event.response, Past.of(turn)
    now, identity = turn.raven.clock.now().timestamp(), request.model.identity
    if turn.iteration > 1 and response.message.calls and now - past.at < NOTE_EVERY_SECONDS:
        return
    sent = request.fixed_tokens + sum(each.tokens for each in request.messages)
    caches = {name: cache for name, cache in past.caches.items() if cache[1] > now}
    if _is_cached(request, response.usage, sent):
        caches[identity] = [sent, now + LIFETIMES[request.caching.ttl if request.caching else "5m"]]
    past = Past(
        chosen=turn.state.get(NAME, identity),
        source=_source(turn),
        tokens=sent + response.message.tokens,
        seen=len(turn.session.messages) + 1,
        at=now,
        caches=caches,
        writes=past.writes or response.usage.cache_write_tokens > 0,
    )
    await turn.session.append(Note(NAME, {"version": VERSION, **vars(past)}))


def _source(turn: Turn) -> str:
    return f"{turn.request.origin} {turn.request.actor.channel}"


def _is_cached(request: ModelRequest, usage: Usage, sent: int) -> bool:
    """Claude caches only on request, and says so. Others do it unasked, and tell only of reads."""
    if usage.cache_read_tokens or usage.cache_write_tokens:
        return True
    return not _is_claude(request.model) and (usage.input_tokens or sent) >= SHORTEST_CACHED


def _is_claude(model: Model) -> bool:
    return model.provider == "anthropic" or "claude" in model.name
