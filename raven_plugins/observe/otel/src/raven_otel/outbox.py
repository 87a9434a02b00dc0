"""Holds ended turns until a thread has sent them, so that no reply waits for a collector."""

import asyncio
from collections import deque
from typing import TYPE_CHECKING

from raven_kernel import Json, Raven, RavenError, TurnRequest, in_thread, tr
from raven_otel.settings import Settings

if TYPE_CHECKING:
    from raven_otel.exporting import Exporter

MOST_WAITING = 1000
MOST_CHILDREN = 10_000


class Outbox:
    def __init__(self, raven: Raven, settings: Settings) -> None:
        self._raven, self._settings = raven, settings
        self._roots: dict[str, str] = {}
        self._waiting: deque[tuple[str, list[Json]]] = deque(maxlen=MOST_WAITING)
        self._sending: asyncio.Task[None] | None = None
        self._exporter: Exporter | None = None
        self._told = False

    def note(self, request: TurnRequest) -> None:
        """A grandchild ends before the turns that link it to the outermost one."""
        if request.parent:
            self._roots[request.id] = self._roots.get(request.parent, request.parent)
            if len(self._roots) > MOST_CHILDREN:
                del self._roots[next(iter(self._roots))]

    def add(self, spans: list[Json]) -> None:
        name: str = spans[0]["trace"]
        self._waiting.append((self._roots.get(name, name), spans))
        if not self._sending or self._sending.done():
            self._sending = asyncio.create_task(self._drain())

    async def close(self) -> None:
        if not self._sending:
            return
        try:
            await asyncio.wait_for(self._sending, seconds := self._settings.flush_seconds)
        except TimeoutError:
            text = tr(
                "{host} did not take them within {seconds:g} s.",
                host=self._settings.host,
                seconds=seconds,
            )
            await self._tell(RavenError(text))
        if self._exporter:
            self._exporter.close()

    async def _drain(self) -> None:
        while turns := list(self._waiting):
            self._waiting.clear()
            try:
                await in_thread(self._send, turns)
                self._told = False
            except Exception as error:
                await self._tell(error)

    def _send(self, turns: list[tuple[str, list[Json]]]) -> None:
        from raven_otel.exporting import Exporter

        self._exporter = self._exporter or Exporter(self._settings)
        self._exporter.send(turns)

    async def _tell(self, error: Exception) -> None:
        """Once for each outage."""
        if not self._told:
            self._told = True
            await self._raven.report("otel", tr("traces were not exported"), error, None)
