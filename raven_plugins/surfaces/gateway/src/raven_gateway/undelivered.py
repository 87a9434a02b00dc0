"""The outbox as its owner sees it. It needs only the mailbox, so the gateway may be down."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from raven_kernel import Clock, RavenError, tr

if TYPE_CHECKING:
    from raven_gateway.mailbox import Mailbox, Posted


@dataclass(frozen=True)
class UndeliveredLetter:
    """One that has `failed` waits for a person. The others are still being tried."""

    number: int
    channel: str
    chat: str
    text: str
    files: tuple[str, ...]
    since: datetime
    attempts: int
    failed: bool
    error: str


class Undelivered:
    """Without `numbers`, `retry` and `drop` take every letter that has failed."""

    def __init__(self, mailbox: "Mailbox", clock: Clock) -> None:
        self._mailbox, self._clock = mailbox, clock

    async def letters(self) -> list[UndeliveredLetter]:
        return list(map(_described, await self._mailbox.letters()))

    async def retry(self, numbers: Collection[int] | None) -> list[UndeliveredLetter]:
        """A letter that is still being tried keeps its pause, which the platform may have set."""
        now = self._clock.now().timestamp()
        failed = (each for each in await self._chosen(numbers) if each.failed)
        renewed = [replace(each, since=now, attempts=0, due=0, failed=False) for each in failed]
        for each in renewed:
            await self._mailbox.update(each)
        return list(map(_described, renewed))

    async def drop(self, numbers: Collection[int] | None) -> list[UndeliveredLetter]:
        for each in (chosen := await self._chosen(numbers)):
            await self._mailbox.remove(each.number)
        return list(map(_described, chosen))

    async def _chosen(self, numbers: Collection[int] | None) -> list["Posted"]:
        letters = {each.number: each for each in await self._mailbox.letters()}
        if numbers is None:
            return [each for each in letters.values() if each.failed]
        for number in sorted(set(numbers) - letters.keys()):
            text = tr("The outbox has no letter {number}. Nothing was changed.", number=number)
            raise RavenError(text)
        return [letters[number] for number in sorted(set(numbers))]


def _described(posted: "Posted") -> UndeliveredLetter:
    letter, since = posted.letter, datetime.fromtimestamp(posted.since, UTC)
    return UndeliveredLetter(
        *(posted.number, posted.channel, letter.chat, letter.text, tuple(map(str, letter.files))),
        *(since, posted.attempts, posted.failed, posted.error),
    )
