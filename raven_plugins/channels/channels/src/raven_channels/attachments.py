"""Files that come with a message. None is fetched until its sender has been let in."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from raven_kernel import Incoming

MAX_ATTACHMENT_BYTES = 25_000_000


@dataclass(frozen=True)
class Attachment:
    """`name` is the sender's, and may be anything. `read` yields the content, in pieces.

    One that is `at_hand` needs no download, and is always stored before the acknowledgement.
    """

    name: str
    read: Callable[[], AsyncIterator[bytes]]
    at_hand: bool = False

    @classmethod
    def of(cls, name: str, content: bytes) -> "Attachment":
        async def read() -> AsyncIterator[bytes]:
            yield content

        return cls(name, read, at_hand=True)


@dataclass(frozen=True)
class WithAttachments(Incoming):
    attachments: tuple[Attachment, ...] = ()
