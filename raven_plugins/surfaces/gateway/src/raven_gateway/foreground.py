"""The gateway as a process: its signals, its log, and the time limit of its end."""

import asyncio
import logging
import os
import signal
import threading
from contextlib import suppress
from typing import Any

from raven_gateway.journal import Journal
from raven_gateway.service import Gateway
from raven_gateway.settings import Settings
from raven_kernel import ConfigError, Event, Notice, Raven, RavenError, Turn, tr

ENDINGS = (signal.SIGINT, signal.SIGTERM)
LAST_WORD_SECONDS = 1


class Foreground:
    def __init__(self, options: dict[str, Any]) -> None:
        unstarted = Raven(**options)
        self._journal = Journal(unstarted)
        self._settings = unstarted.config.plugin_settings("gateway", Settings)
        self._gateway = Gateway(**options, listener=self._hear)
        self._started = self._ending = False

    async def run(self) -> None:
        loop, hung_up = asyncio.get_running_loop(), asyncio.Event()

        def on_ending(*_: object) -> None:
            self._start_the_clock()
            loop.call_soon_threadsafe(self._gateway.stopping.set)

        loop.add_signal_handler(signal.SIGHUP, hung_up.set)
        # Not by way of the loop, which a plugin may be blocking.
        for each in ENDINGS:
            signal.signal(each, on_ending)
        logging.getLogger().addHandler(self._journal)
        try:
            await self._serve(hung_up)
        except RavenError as error:
            self._journal.write(str(error), aloud=False)
            kind = ConfigError if isinstance(error, ConfigError) else RavenError
            raise kind(self._journal.masked(str(error))) from None

    async def _serve(self, hung_up: asyncio.Event) -> None:
        async with self._gateway as gateway:
            self._started = True
            reloads = asyncio.create_task(self._reload_on(hung_up))
            self._say(
                tr("The gateway is running, in {workspace}.", workspace=gateway.raven.workspace)
            )
            await gateway.stopping.wait()
            self._start_the_clock()
            self._say(tr("Stopping."))
        reloads.cancel()
        self._say(tr("The gateway has stopped."))

    async def _reload_on(self, hung_up: asyncio.Event) -> None:
        while await hung_up.wait():
            hung_up.clear()
            with suppress(RavenError):  # the gateway tells of either outcome
                await self._gateway.reload()

    def _start_the_clock(self) -> None:
        if self._ending:
            return
        self._ending = True
        for each in ENDINGS:
            signal.signal(each, signal.SIG_DFL)
        seconds = (self._gateway.settings if self._started else self._settings).stop_seconds
        text = tr("It has not stopped in {seconds:g} s, and is ended.", seconds=seconds)
        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), self._end, [text])
        timer.daemon = True
        timer.start()

    def _end(self, text: str) -> None:
        """With status 0, or a service manager would start again what was told to stop."""
        # The write has a thread of its own, since a full pipe may be the very thing that hangs.
        last_word = threading.Thread(target=self._say, args=[text], daemon=True)
        last_word.start()
        last_word.join(LAST_WORD_SECONDS)
        os._exit(0)

    def _hear(self, event: Event, turn: Turn | None) -> None:
        if isinstance(event, Notice):
            self._say(event.text)

    def _say(self, text: str) -> None:
        if self._started:
            self._journal.learn_from(self._gateway.raven)
        self._journal.write(text)
