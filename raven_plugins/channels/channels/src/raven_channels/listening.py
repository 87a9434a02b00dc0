"""Keeps a channel's messages coming: reconnects after an error, and replaces a poll that hangs."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Literal

from raven_channels.letters import RetryLater
from raven_channels.transport import Transport
from raven_kernel import Clock, Incoming, RavenError, explain, tr

Health = Literal["starting", "healthy", "unhealthy", "ended"]

LONGEST_PAUSE = 60
CHECKS_A_STALL = 4


class Listening:
    def __init__(
        self,
        transport: Transport,
        clock: Clock,
        take: Callable[[Incoming], Awaitable[None]],
        complain: Callable[[str], None],
    ) -> None:
        self._transport, self._clock = transport, clock
        self._take, self._complain = take, complain
        self._state: Health = "starting"
        self._beats_when_set = transport.beats
        self._poll: asyncio.Task[None] | None = None
        self._taking = False
        self.problem = ""

    @property
    def health(self) -> Health:
        """A transport that promises no beats is healthy for as long as it does not fail."""
        silent = self._transport.stall_seconds is None and self._poll and not self._poll.done()
        alive = silent or self._transport.beats != self._beats_when_set
        return "healthy" if alive and self._state != "ended" else self._state

    async def run(self) -> None:
        failures = 0
        while True:
            beats, self._poll = self._transport.beats, asyncio.create_task(self._receive())
            try:
                await self._watch(self._poll)
            except Exception as error:
                failures = 1 if self._transport.beats != beats else failures + 1
                pause = min(2 ** min(failures - 1, 10), LONGEST_PAUSE)
                pause = max(pause, error.seconds) if isinstance(error, RetryLater) else pause
                if (problem := explain(error)) != self.problem or failures == 1:
                    self._complain(problem)
                self._state, self.problem = "unhealthy", problem
                self._beats_when_set = self._transport.beats
            else:
                self._state = "ended"
                return
            finally:
                # It is not awaited, since stopping a poll that hangs may hang too.
                self._poll.cancel()
                self._poll = None
            await self._clock.sleep(pause)

    async def _watch(self, poll: asyncio.Task[None]) -> None:
        transport = self._transport
        beats, quiet = transport.beats, 0
        while transport.stall_seconds and not poll.done():
            check = asyncio.create_task(self._clock.sleep(transport.stall_seconds / CHECKS_A_STALL))
            try:
                await asyncio.wait([poll, check], return_when=asyncio.FIRST_COMPLETED)
            finally:
                check.cancel()
            quiet = 0 if transport.beats != beats or self._taking else quiet + 1
            beats = transport.beats
            if quiet == CHECKS_A_STALL and not poll.done():
                text = tr("no sign of life for {seconds:g} s", seconds=transport.stall_seconds)
                raise RavenError(text)
        await asyncio.wait([poll])
        poll.result()

    async def _receive(self) -> None:
        messages = self._transport.receive()
        try:
            await self._take_each(messages)
        finally:
            # An error's traceback would keep it open, and with it a port or a connection.
            if isinstance(messages, AsyncGenerator):
                await messages.aclose()

    async def _take_each(self, messages: AsyncIterator[Incoming]) -> None:
        async for message in messages:
            if self._poll is not asyncio.current_task():
                return  # it was given up, and has woken after all; the platform will send it again
            self._transport.beat()
            self._taking = True
            try:
                await self._take(message)
            finally:
                self._taking = False
