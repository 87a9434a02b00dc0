"""Fits a history into a model's window. The stored history is never changed."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from raven_kernel.messages import Message
from raven_kernel.text import shorten

# Cutting deep means cutting seldom, so the prefix holds still and the vendor's cache keeps hitting.
FILL_AFTER_A_CUT = 0.7
STUB_CHARACTERS = 300
TAIL_STEP = 500
DROPPED = Message("user", context="Earlier messages were left out to fit the context window.")


class Window:
    """What the model sees of a growing history. Each step handles only the new messages."""

    def __init__(self) -> None:
        self._seen: tuple[Message, ...] = ()
        self._view: list[Message] = []
        self._budget = 0
        self._images_hidden = 0
        self._cut_last = False
        self.crowded = False
        self.tokens = 0
        self.ceiling = sys.maxsize

    def hide_images(self) -> None:
        """Leave out the images so far, which the model refused, but not the current request's."""
        self._images_hidden = len(self._seen)
        self._budget = 0

    def budget(self, room: int, tail: Sequence[Message]) -> int:
        reserve = -(-sum(each.tokens for each in tail) // TAIL_STEP) * TAIL_STEP
        return min(room - reserve, self.ceiling)

    def fit(self, messages: tuple[Message, ...], room: int) -> tuple[Message, ...]:
        """`tokens` stays above the budget only if the current request alone is too large."""
        messages, tail = split_tail(messages)
        budget = self.budget(room, tail)
        new = messages[len(self._seen) :]
        # A cut for a request that got no answer is not kept: it may have been far too deep.
        in_vain = self._cut_last and bool(new) and new[0].role != "assistant"
        if in_vain or budget != self._budget or messages[: len(self._seen)] != self._seen:
            self._seen, self._view, self._budget, self.tokens = (), [], budget, 0
        for index, message in enumerate(messages[len(self._seen) :], len(self._seen)):
            if index < self._images_hidden and not _is_request(message, messages[-1].turn):
                message = _without_images(message)
            # Cutting wherever a request was once made gives a later process the same prefix.
            if message.role == "assistant":
                self._shrink()
            self._view.append(message)
            self.tokens += message.tokens
        self._cut_last = self.tokens > budget or (self._cut_last and messages == self._seen)
        self._shrink()
        self._seen = messages
        return tuple(self._view) + tail

    def _shrink(self) -> None:
        if self.tokens <= self._budget or not self._view:
            return
        target = int(self._budget * FILL_AFTER_A_CUT)
        self._rewrite_old(_without_images, target)
        self._rewrite_old(partial(_as_stub, room=target), target)
        # Huge new results give up what they take beyond half the window before any turn has to go.
        newest = sum(self._view[index].tokens for index in self._newest_results())
        excess = max(0, newest - self._budget // 2)
        if self.tokens - excess > (self._budget if excess else target):
            self._drop_old(target + excess)
        self._squeeze_newest()

    def _newest_step(self) -> int:
        """Where the current turn's newest step begins; the end, if it has none yet."""
        for index in range(len(self._view) - 1, -1, -1):
            if self._view[index].turn != self._view[-1].turn:
                break
            if self._view[index].role == "assistant":
                return index
        return len(self._view)

    def _newest_results(self) -> list[int]:
        step = range(self._newest_step(), len(self._view))
        return [index for index in step if self._view[index].role == "tool"]

    def _put(self, index: int, message: Message) -> None:
        if (saved := self._view[index].tokens - message.tokens) > 0:
            self._view[index] = message
            self.tokens -= saved

    def _rewrite_old(self, rewrite: Callable[[Message], Message], target: int) -> None:
        for index in range(self._newest_step()):
            if self.tokens <= target:
                return
            if not _is_request(self._view[index], self._view[-1].turn):
                self._put(index, rewrite(self._view[index]))

    def _drop_old(self, target: int) -> None:
        """Whole turns, then the current turn's older steps, so that no call loses its result."""
        view, current, end = self._view, self._view[-1].turn, self._newest_step()
        kept, tokens, index = [DROPPED], self.tokens + DROPPED.tokens, 0
        while index < end:
            message = view[index]
            begins = (
                message.role != "tool"
                if message.turn == current
                else message.turn != view[index - 1].turn
            )
            if begins and tokens <= target:
                break
            if _is_request(message, current):
                kept.append(message)
            else:
                tokens -= message.tokens
            index += 1
        if tokens < self.tokens:
            self._view, self.tokens = kept + view[index:], tokens

    def _squeeze_newest(self) -> None:
        """The newest results share what room is left. Small ones stay whole."""
        view = self._view
        results = self._newest_results()
        room = self._budget - self.tokens + sum(view[index].tokens for index in results)
        for done, index in enumerate(sorted(results, key=lambda index: view[index].tokens)):
            self._put(index, _within(view[index], room // (len(results) - done)))
            room -= view[index].tokens


def split_tail(messages: tuple[Message, ...]) -> tuple[tuple[Message, ...], tuple[Message, ...]]:
    """What a hook appended for one call belongs to no turn, and will be gone by the next."""
    stored = next((n for n in range(len(messages), 0, -1) if messages[n - 1].turn), len(messages))
    return messages[:stored], messages[stored:]


def _is_request(message: Message, turn: str) -> bool:
    return message.role == "user" and message.turn == turn and bool(message.text or message.images)


def _without_images(message: Message) -> Message:
    if not message.images:
        return message
    return replace(message, images=(), text=f"{message.text}\n[image left out]".lstrip())


def _as_stub(message: Message, room: int) -> Message:
    """For a tool's result, and for a text so long that it would push out all before it."""
    # Twice the size, so that a stub is never cut again and its count stays true.
    if len(message.text) > 2 * STUB_CHARACTERS and (
        message.role == "tool" or message.tokens > room
    ):
        return replace(message, text=shorten(message.text, STUB_CHARACTERS))
    return message


def _within(result: Message, tokens: int) -> Message:
    if replace(result, text="").tokens > tokens:
        result = _without_images(result)
    cut, keep = result, len(result.text)
    while cut.tokens > tokens and keep > STUB_CHARACTERS:
        keep = max(STUB_CHARACTERS, int(keep * 0.95 * tokens / cut.tokens))
        cut = replace(result, text=shorten(result.text, keep))
    return cut
