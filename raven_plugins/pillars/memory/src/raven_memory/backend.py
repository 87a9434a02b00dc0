"""Where notes are kept and found. The profile is always a file, whatever the backend."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from raven_kernel import Service


@dataclass(frozen=True)
class Entry:
    """One note. A backend gives back what it was given, with `scope` and its own `key` filled in.

    An `untrusted` note was made after a stranger's text, and is shown to a model as mere data.
    """

    text: str
    when: datetime | None = None
    source: str = ""
    untrusted: bool = False
    scope: str = ""
    key: str = ""


class Backend(Protocol):
    """A scope is a short name of `a-z 0-9 -`, for a person or a chat. Raise RavenError."""

    async def remember(self, notes: Sequence[Entry], scope: str) -> int:
        """Keeps the notes, in order, but for those that it has. Gives how many were new."""

    async def recall(
        self, query: str, scopes: Sequence[str], limit: int, strict: bool
    ) -> list[Entry]:
        """Best first, and only from these scopes. `strict` suits a search nobody asked for."""

    async def forget(self, notes: Sequence[Entry]) -> None:
        """Removes exactly these, which `recall` gave."""


BACKEND = Service[Backend]("memory_backend")
