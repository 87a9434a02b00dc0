"""The shape of a history. A message's id is its index, which never changes."""

import json
from collections.abc import Iterable, Sequence
from hashlib import sha256

from raven_kernel import Message


def is_request(message: Message) -> bool:
    return message.role == "user" and bool(message.text or message.images)


def said(message: Message) -> str:
    """Its text and its calls, word for word."""
    calls = (f"{c.name}({json.dumps(c.arguments, ensure_ascii=False)})" for c in message.calls)
    return "\n".join(filter(None, [message.text, *calls]))


def anchor(messages: Sequence[Message], count: int) -> str:
    """Tells whether a history still begins with the same `count` messages, without reading them.

    The text has no part in it, since a hook may edit a message only while it is the newest.
    """
    if not 0 < count <= len(messages):
        return ""
    last = messages[count - 1]
    mark = f"{last.turn} {last.role} {last.call_id} {last.injected}"
    return sha256(mark.encode()).hexdigest()[:12]


class History:
    """A step is a request, or an assistant message with its results. It is kept or left whole."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self.messages = messages
        self._turns: dict[int, range] = {}
        self._frames: dict[range, set[int]] = {}

    def step(self, index: int) -> range:
        start, end = index, index + 1
        while start > 0 and not self._begins_step(start):
            start -= 1
        while end < len(self.messages) and not self._begins_step(end):
            end += 1
        return range(start, end)

    def steps(self, ids: Iterable[int]) -> list[range]:
        return [self.step(index) for index in sorted(ids) if index == 0 or self._begins_step(index)]

    def turn(self, index: int) -> range:
        if index not in self._turns:
            start, end = index, index + 1
            while start > 0 and not self._begins_turn(start):
                start -= 1
            while end < len(self.messages) and not self._begins_turn(end):
                end += 1
            self._turns |= dict.fromkeys(range(start, end), range(start, end))
        return self._turns[index]

    def framed(self, index: int) -> set[int]:
        """The step with its turn's requests and last step, so that no finished task looks open."""
        if (turn := self.turn(index)) not in self._frames:
            requests = [each for each in turn if is_request(self.messages[each])]
            self._frames[turn] = set().union(*map(self.step, (*requests, turn[-1])))
        return self._frames[turn].union(self.step(index))

    def first_turns(self, count: int) -> list[range]:
        turns: list[range] = []
        while len(turns) < count and (start := turns[-1].stop if turns else 0) < len(self.messages):
            turns.append(self.turn(start))
        return turns

    def last_steps(self, count: int) -> list[int]:
        """The model's newest messages, newest first."""
        found: list[int] = []
        for index in range(len(self.messages) - 1, -1, -1):
            if len(found) == count:
                break
            if self.messages[index].role == "assistant":
                found.append(index)
        return found

    def _begins_step(self, index: int) -> bool:
        return self.messages[index].role == "assistant" or is_request(self.messages[index])

    def _begins_turn(self, index: int) -> bool:
        return is_request(self.messages[index]) and not self.messages[index].injected
