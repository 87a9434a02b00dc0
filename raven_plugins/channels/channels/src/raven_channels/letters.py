"""What is on its way to a chat, and the two ways in which a platform refuses it."""

from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from raven_kernel import Incoming, RavenError


@dataclass(frozen=True)
class Letter:
    """`text` is Markdown. `key` is the same for each attempt, also after a restart.

    preview  the message that its text is to replace; "" if there may be one whose id is not known
    sent     how many of its parts, and then its files, have arrived
    """

    chat: str
    key: str
    text: str = ""
    files: tuple[Path, ...] = ()
    preview: str | None = None
    sent: int = 0


def answer_key(channel: str, message: Incoming) -> str:
    """The key of the letter that answers it. A transport gets that, a dash, and a part's mark."""
    return sha256(ascii((channel, message.chat, message.id)).encode()).hexdigest()[:24]


class RetryLater(RavenError):
    """The platform has named a time to wait. Any other error is tried again with backoff."""

    def __init__(self, seconds: float, message: str = "") -> None:
        super().__init__(message or f"retry after {seconds:g} s")
        self.seconds = seconds


class Undeliverable(RavenError):
    """Trying again cannot help: the chat is gone, Raven is blocked, or the file is too large."""
