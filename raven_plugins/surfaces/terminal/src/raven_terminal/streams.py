"""Keeps stdout for the answer."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from raven_kernel import ConfigError, tr


@contextmanager
def reserved_stdout() -> Iterator[TextIO]:
    """The real stdout. Whatever a plugin, a library or a child prints now goes to stderr."""
    if sys.stdout is None:
        raise ConfigError(tr("Stdout is closed. To discard the answer, use >/dev/null."))
    sys.stdout.flush()
    out = open(os.dup(1), "w", encoding="utf-8", errors="replace", newline="")  # noqa: SIM115
    # Never undone: an abandoned thread or an exit handler may still print.
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    try:
        yield out
    finally:
        with suppress(OSError):  # each write was flushed, and its failure dealt with
            out.close()
