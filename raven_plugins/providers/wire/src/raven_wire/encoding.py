"""Builds a request's bytes so that a step encodes only what is new."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from itertools import pairwise, takewhile

from pydantic_core import to_json

from raven_kernel import Image, Json, Message, Model, ModelRequest, well_formed

EncodeStep = Callable[[Sequence[Message], Model, Mapping[int, Json]], list[Json]]
LOOSE, BLOCK = 32, 32_768


def encode_history(
    request: ModelRequest, encode: EncodeStep, marks: Mapping[int, Json] | None = None
) -> list[bytes]:
    """The request's messages, as pieces of a JSON array, to be joined by commas.

    `encode` gets one step at a time: an assistant message with all that follows it before the next
    one. The first step is what precedes any assistant message. It also gets the step's share of the
    cache `marks`, by index in the step.
    """
    messages, model, marked = request.messages, request.model, marks or {}
    first_mark = min(marked, default=len(messages))
    done: tuple[Message, ...]
    done, pieces = request.memo.get((encode, model.identity), ((), []))
    count = len(done)
    if first_mark < count or messages[:count] != done or not _begins_step(messages, count):
        count, pieces = 0, []
    later = range(count + 1, len(messages))
    starts = [count, *(index for index in later if messages[index].role == "assistant")]

    def encoded(bounds: Sequence[int]) -> Iterator[bytes]:
        for start, end in pairwise(bounds):
            own = {at - start: mark for at, mark in marked.items() if start <= at < end}
            yield from map(to_json, encode(messages[start:end], model, own))

    # Marks move on, and more messages may join the last step, so only what is before both is kept.
    settled = bisect_right(starts, first_mark) - 1
    pieces += list(encoded(starts[: settled + 1]))
    # Joining many small pieces is slow, so every so often they become one.
    if len(loose := list(takewhile(lambda piece: len(piece) < BLOCK, reversed(pieces)))) > LOOSE:
        pieces[-len(loose) :] = [b",".join(reversed(loose))]
    request.memo[encode, model.identity] = messages[: starts[settled]], pieces
    return [*pieces, *encoded([*starts[settled:], len(messages)])]


def mark_last(items: list[bytes], mark: Json) -> list[bytes]:
    """Encoded objects, with the mark's fields added to the last."""
    if not (items and mark):
        return items
    return [*items[:-1], b"%b,%b" % (items[-1][:-1], to_json(mark)[1:])]


def _begins_step(messages: Sequence[Message], index: int) -> bool:
    return index < len(messages) and messages[index].role == "assistant"


def encode_body(fields: Json, arrays: Mapping[str, Iterable[bytes]]) -> bytes:
    """A JSON object of the fields, then the arrays from their pieces. Empty ones are left out."""
    parts = [to_json({name: value for name, value in fields.items() if value is not None})[:-1]]
    for name, pieces in arrays.items():
        if items := list(pieces):
            items[0] = b"%b:[%b" % (to_json(name), items[0])
            items[-1] += b"]"
            parts += items
    parts[-1] += b"}"
    return b",".join(parts)


def fit_id(call_id: str, valid: str) -> str:
    """The id if it matches the pattern, or else a stable stand-in that every endpoint takes."""
    if re.fullmatch(valid, call_id):
        return call_id
    return f"call_{sha256(call_id.encode()).hexdigest()[:24]}"


def result_text(result: Message) -> str:
    """Never blank, which some endpoints refuse."""
    if result.text.strip():
        return result.text
    return "The image follows." if result.images else "(no output)"


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def storable(value: Json) -> Json:
    """A stream may split a surrogate pair, and a lone half could never be encoded again."""
    return dict(json.loads(well_formed(json.dumps(value, ensure_ascii=False))))
