"""Lets work on a thread end with the call that started it."""

import math
import time
from typing import Self


class Stopped(Exception):
    pass


class Job:
    """The work calls `check`, which raises once time is up or the `with` block has been left."""

    def __init__(self, seconds: float = math.inf) -> None:
        self.seconds = seconds
        self._deadline = time.monotonic() + seconds

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._deadline = -math.inf

    def check(self) -> float:
        """The seconds that are left."""
        if (left := self._deadline - time.monotonic()) <= 0:
            raise Stopped
        return left
