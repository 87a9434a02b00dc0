"""Tells how far a long job has come, seldom enough for a log."""

import time
from collections.abc import Callable

from raven_kernel import tr

Say = Callable[[str], None]
STEPS = 10
LEAST_SECONDS, MOST_SECONDS = 2, 30


class Progress:
    def __init__(self, text: str, total: int, say: Say) -> None:
        self._text, self._total, self._say = text, max(total, 1), say
        self._done = self._told = 0
        self._told_at = time.monotonic()

    def advance(self, count: int) -> None:
        self._done += count
        silence = time.monotonic() - self._told_at
        moved = (self._done - self._told) * STEPS >= self._total
        if silence >= (LEAST_SECONDS if moved else MOST_SECONDS):
            self._told, self._told_at = self._done, time.monotonic()
            self._say(tr(self._text, part=self._done / self._total, size=readable(self._total)))


def readable(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 1):.0f} MB"
