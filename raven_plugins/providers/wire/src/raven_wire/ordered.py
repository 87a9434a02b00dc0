"""For formats whose answer is a list of parts, which must go back in the order that they came."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from raven_kernel import Json, Message, Model, ToolCall, well_formed
from raven_wire.encoding import storable


class Thought(NamedTuple):
    """Reasoning that only its writer may see again, in the writer's format."""

    block: Json


class Speech(NamedTuple):
    text: str
    phase: str | None = None


Part = Thought | Speech | ToolCall


def message_of(parts: Sequence[Part], reasoning: str, model: Model) -> Message:
    """The order holds no copy of the text or the calls, so a hook can still change those."""
    order: list[Json] = []
    for part in parts:
        match part:
            case Thought(block):
                order.append({"thought": storable(block)})
            case Speech(text, phase):
                order.append({"length": len(well_formed(text)), "phase": phase})
            case ToolCall():
                order.append({"call": True})
    matters = any(slot.get("thought") or slot.get("phase") for slot in order)
    return Message(
        "assistant",
        "".join(part.text for part in parts if isinstance(part, Speech)),
        calls=tuple(part for part in parts if isinstance(part, ToolCall)),
        reasoning=reasoning or None,
        model=model.model,
        opaque={model.identity: {"order": order}} if matters else {},
    )


def parts_of(message: Message, model: Model) -> list[Part]:
    """The message as this model may see it. Blank text is left out, since endpoints refuse it."""
    parts = _in_order(message, message.opaque.get(model.identity, {}).get("order", ()))
    return [part for part in parts if not isinstance(part, Speech) or part.text.strip()]


def _in_order(message: Message, order: Sequence[Json]) -> Iterator[Part]:
    text, calls = message.text, list(message.calls)
    spoken = [slot for slot in order if "length" in slot]
    for slot in order:
        if "thought" in slot:
            yield Thought(slot["thought"])
        elif "length" in slot:
            end = len(text) if slot is spoken[-1] else slot["length"]
            yield Speech(text[:end], slot["phase"])
            text = text[end:]
        elif calls:
            yield calls.pop(0)
    yield Speech(text)
    yield from calls
