"""Notices a model that goes round in circles."""

import json
from collections.abc import Sequence

from raven_kernel.messages import Message, ToolCall


class Repeats:
    """Counts steps since one brought a new call or a new result. Polling that changes is new."""

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._count = 0

    def count(self, calls: Sequence[ToolCall], results: Sequence[Message]) -> int:
        step = {
            hash(
                (call.name, json.dumps(call.arguments, sort_keys=True), result.text, result.images)
            )
            for call, result in zip(calls, results, strict=True)
        }
        self._count = self._count + 1 if step <= self._seen else 1
        self._seen |= step
        return self._count
