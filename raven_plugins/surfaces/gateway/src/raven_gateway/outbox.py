"""Sends one channel's letters: in order within a chat, and no chat waits for another."""

import asyncio
import random
from collections.abc import Callable
from dataclasses import replace

from raven_channels import Postman, RetryLater, Undeliverable
from raven_gateway.mailbox import Mailbox, Posted
from raven_kernel import Clock, RavenError, explain, tr

LONGEST_PAUSE = 300
GIVE_UP_SECONDS = 24 * 3600
AT_ONCE = 32
CLOCK_STEP = 0.001


class Outbox:
    def __init__(
        self,
        channel: str,
        postman: Postman,
        mailbox: Mailbox,
        clock: Clock,
        complain: Callable[[str], None],
    ) -> None:
        self._channel, self._postman, self._mailbox = channel, postman, mailbox
        self._clock, self._complain = clock, complain
        self._workers: dict[str, asyncio.Task[None]] = {}
        self._news: set[str] = set()
        self._slots = asyncio.Semaphore(AT_ONCE)
        self._sending: set[str] = set()
        self._closed = False

    def has_letters_for(self, chat: str) -> bool:
        return chat in self._workers

    async def resume(self) -> None:
        for chat in await self._mailbox.chats_with_letters(self._channel):
            self.wake(chat)

    def wake(self, chat: str) -> None:
        self._news.add(chat)
        if chat not in self._workers and not self._closed:
            self._workers[chat] = asyncio.create_task(self._work(chat))

    async def close(self, seconds: float) -> None:
        """Chats whose letters are going through get that long. The rest stay stored."""
        self._closed = True
        if going := [self._workers[chat] for chat in self._sending]:
            await asyncio.wait(going, timeout=seconds)
        for worker in (workers := list(self._workers.values())):
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)

    async def _work(self, chat: str) -> None:
        self._sending.add(chat)
        try:
            while chat in self._news:
                self._news.discard(chat)
                try:
                    while posted := await self._mailbox.next_letter(self._channel, chat):
                        if (wait := posted.due - self._now()) < CLOCK_STEP:
                            await self._attempt(posted)
                        elif not await self._pause(chat, wait):
                            return
                except RavenError as error:
                    self._complain(str(error))
                    self._news.add(chat)
                    if not await self._pause(chat, 5):
                        return
        finally:
            del self._workers[chat]
            self._sending.discard(chat)

    async def _pause(self, chat: str, seconds: float) -> bool:
        if self._closed:
            return False
        self._sending.discard(chat)
        await self._clock.sleep(seconds)
        self._sending.add(chat)
        return True

    async def _attempt(self, posted: Posted) -> None:
        try:
            async with self._slots:
                async for letter in self._postman.deliver(posted.letter):
                    await self._mailbox.update(posted := replace(posted, letter=letter))
        except Exception as error:
            await self._mailbox.update(self._after(error, posted))
        else:
            await self._mailbox.remove(posted.number)

    def _after(self, error: Exception, posted: Posted) -> Posted:
        now, why = self._now(), explain(error)
        pause = min(2 ** min(posted.attempts, 10) * random.uniform(1, 1.25), LONGEST_PAUSE)
        # One whose time ran out while the gateway was down still gets its few attempts.
        hopeless = posted.attempts >= 10 and now - posted.since > GIVE_UP_SECONDS
        if failed := hopeless or isinstance(error, Undeliverable | FileNotFoundError):
            text = tr("Gave up letter {number}: {why}", number=posted.number, why=why)
            self._complain(text)
        due = now + (max(error.seconds, 0.1) if isinstance(error, RetryLater) else pause)
        return replace(posted, attempts=posted.attempts + 1, due=due, failed=failed, error=why)

    def _now(self) -> float:
        return self._clock.now().timestamp()
