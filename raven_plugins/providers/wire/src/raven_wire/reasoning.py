"""What the formats share about reasoning: levels of effort, and signatures that have gone stale."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from raven_kernel import ModelError, ModelRequest, ModelResponse

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
STALE = r"invalid .?signature.? in .?thinking|encrypted.content"


def nearest_effort(wanted: str, accepted: Sequence[str]) -> str:
    """Of two levels that are equally near, the one that is nearer to medium."""
    rank = EFFORTS.index
    return min(
        accepted,
        key=lambda level: (abs(rank(level) - rank(wanted)), abs(rank(level) - rank("medium"))),
    )


async def despite_stale_reasoning(
    request: ModelRequest, attempt: Callable[[ModelRequest], Awaitable[ModelResponse]]
) -> ModelResponse:
    """Signed reasoning is bound to an account, or to all that came before it.

    After a new key or a cut history the endpoint would refuse the session for good, so the request
    goes once more without it.
    """
    try:
        return await attempt(request)
    except ModelError as error:
        stale = error.kind == "bad_request" and re.search(STALE, str(error), re.IGNORECASE)
        if not (stale and any(request.model.identity in each.opaque for each in request.messages)):
            raise
    messages = tuple(replace(message, opaque={}) for message in request.messages)
    return await attempt(replace(request, messages=messages, memo={}))
