"""Keeps stdout for the answer, and control codes off the terminal."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import TextIO

# Control codes, and the marks that reorder text, could make a terminal show what is not there.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def visible(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


@contextmanager
def reserved_stdout() -> Iterator[TextIO]:
    """The real stdout. Whatever a plugin, a library or a child prints goes to stderr meanwhile."""
    sys.stdout.flush()
    real = os.dup(1)
    os.dup2(2, 1)
    try:
        # A reader that has had enough, such as `head`, is no error.
        with (
            suppress(BrokenPipeError),
            open(os.dup(real), "w", encoding="utf-8", errors="replace", newline="") as out,
            redirect_stdout(sys.stderr),
        ):
            yield out
    finally:
        sys.stdout.flush()
        os.dup2(real, 1)
        os.close(real)
