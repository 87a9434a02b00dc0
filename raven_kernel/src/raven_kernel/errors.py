"""Errors whose message is meant for a person, or for the model."""

from collections.abc import Collection, Iterable
from typing import Literal

from raven_kernel.language import tr

ErrorKind = Literal[
    "auth",
    "bad_request",
    "billing",
    "cap",
    "image",
    "incomplete",
    "network",
    "not_found",
    "overflow",
    "rate_limit",
    "server",
    "timeout",
]


class RavenError(Exception):
    """A failure that its message explains, so that no traceback is needed."""


class ConfigError(RavenError):
    """Bad usage or settings."""


class ToolError(RavenError):
    """Raised by a tool to tell the model what went wrong."""


class ModelError(RavenError):
    """A failed model call. Its kind decides about retries and fallback."""

    def __init__(
        self,
        kind: ErrorKind,
        message: str,
        *,
        retry_after: float | None = None,
        window: int | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        self.window = window


def explain(error: BaseException) -> str:
    if isinstance(error, RavenError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def nearest(name: str, known: Collection[str], likeness: float = 0.6) -> str | None:
    from difflib import get_close_matches

    name = name.lower()[:100]
    swapped = [each for each in known if sorted(each) == sorted(name)]
    return next(iter(swapped or get_close_matches(name, known, 1, likeness)), None)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that gives the nearest right name, or else the choices."""
    names = sorted(known)
    if near := nearest(name, names):
        return tr("Did you mean {name!r}?", name=near)
    if not names:
        return tr("There are none.")
    shown = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return tr("Choose from: {names}.", names=shown)
