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
    text = _short(message.text, keep)
    if text != message.text or message.images:
        text += f"\n[The whole: archive_fetch(id={index})]"
    return replace(
        message,
        text=text,
        context=_short(message.context, keep),
        reasoning=message.reasoning and _short(message.reasoning, keep),
        images=(),
        calls=tuple(replace(c, arguments=_arguments(c.arguments, keep)) for c in message.calls),
    )


def _arguments(arguments: Json, keep: int) -> Json:
    cut = {name: _value(value, keep) for name, value in arguments.items()}
    return cut if len(str(cut)) <= 8 * keep else {"shortened": _short(str(arguments), keep)}


def _value(value: Any, keep: int) -> Any:
    return value if len(text := str(value)) <= keep else _short(text, keep)


def _short(text: str, keep: int) -> str:
    return min(text, shorten(text, keep), key=len)
