"""Makes messages smaller while they stay well formed."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from raven_kernel import Json, Message, shorten

LEAST_CHARACTERS = 60
LEAST_TOKENS = 50


def shortened(message: Message, index: int, most: int) -> Message:
    """As near to `most` tokens as it can get, saying where the whole is. 0 leaves it whole."""
    if not most or message.tokens <= most:
        return message
    keep = 3 * most
    while (cut := _keeping(message, index, keep)).tokens > most and keep > LEAST_CHARACTERS:
        keep = max(LEAST_CHARACTERS, int(keep * 0.95 * most / cut.tokens))
    return cut if cut.tokens < message.tokens else message


def share_out(messages: Sequence[Message], ids: Iterable[int], room: int) -> dict[int, int]:
    """Each message's most tokens. Small ones stay whole, and the others get equal shares."""
    by_size = sorted(ids, key=lambda index: messages[index].tokens)
    limits = {}
    for done, index in enumerate(by_size):
        share = max(room // (len(by_size) - done), LEAST_TOKENS)
        limits[index] = share if messages[index].tokens > share else 0
        room -= shortened(messages[index], index, limits[index]).tokens
    return limits


def _keeping(message: Message, index: int, keep: int) -> Message:
    pointer = f"\n[The whole: archive_fetch(id={index})]"
    text = _short(message.text, keep, pointer)
    if message.images and not text.endswith(pointer):
        text += pointer
    reasoning = message.reasoning and _short(message.reasoning, keep)
    if message.opaque and reasoning != message.reasoning:
        # A signed thought is sent from `opaque`, and is valid only if it is whole.
        message, reasoning = replace(message, opaque={}), None
    calls = (replace(c, arguments=_arguments(c.arguments, keep, pointer)) for c in message.calls)
    return replace(
        message,
        text=text,
        context=_short(message.context, keep),
        reasoning=reasoning,
        images=(),
        calls=tuple(calls),
    )


def _arguments(arguments: Json, keep: int, pointer: str) -> Json:
    cut = {name: _value(value, keep, pointer) for name, value in arguments.items()}
    if len(str(cut)) <= 8 * keep:
        return cut
    return {"shortened": _short(str(arguments), keep, pointer)}


def _value(value: Any, keep: int, pointer: str) -> Any:
    short = _short(text := str(value), keep, pointer)
    return value if short == text else short


def _short(text: str, keep: int, pointer: str = "") -> str:
    return min(text, shorten(text, keep) + pointer, key=len)
