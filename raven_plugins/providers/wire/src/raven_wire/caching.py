"""What the formats share about prompt caching."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Self

from raven_kernel import Json, ModelError, ModelRequest, ModelResponse

Attempt = Callable[[ModelRequest], Awaitable[ModelResponse]]
MOST_MARKS = 4
FIELDS = r"cache.?control|cache.?point|prompt.cach"


@dataclass(frozen=True)
class Marks:
    """The fields to add to the last tool, the system text and messages; empty where none goes."""

    tools: Json = field(default_factory=dict)
    system: Json = field(default_factory=dict)
    messages: dict[int, Json] = field(default_factory=dict)

    @classmethod
    def of(cls, request: ModelRequest) -> Self:
        """A fifth mark is refused, so of too many the latest are kept."""
        if not (caching := request.caching):
            return cls()
        # Some endpoints know no `ttl`, and five minutes is what its absence means.
        ttl = {} if caching.ttl == "5m" else {"ttl": caching.ttl}
        mark = {"cache_control": {"type": "ephemeral", **ttl}}
        after = sorted({at for at in caching.after if 0 <= at < len(request.messages)})
        spare = MOST_MARKS - len(after)
        system = spare > 0 and caching.system and bool(request.system.strip())
        tools = spare > system and caching.tools
        messages = dict.fromkeys(after[-MOST_MARKS:], mark)
        return cls(mark if tools else {}, mark if system else {}, messages)


def cache_key(request: ModelRequest) -> str | None:
    return (request.caching and request.caching.key) or None


def caching_if_taken(attempt: Attempt) -> Attempt:
    """An endpoint that refuses a caching field is asked without, for the rest of the session."""

    async def guarded(request: ModelRequest) -> ModelResponse:
        refused = caching_if_taken, request.model.identity
        if request.caching and refused not in request.memo:
            try:
                return await attempt(request)
            except ModelError as error:
                if error.kind != "bad_request" or not re.search(FIELDS, str(error), re.IGNORECASE):
                    raise
        response = await attempt(replace(request, caching=None) if request.caching else request)
        if request.caching:
            request.memo[refused] = True
        return response

    return guarded
