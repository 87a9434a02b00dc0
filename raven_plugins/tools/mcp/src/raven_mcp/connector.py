"""Keeps at most one link to a server, and makes a new one when it is needed."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from raven_kernel import RavenError, in_thread, tr
from raven_mcp.files import Files
from raven_mcp.listing import Listing
from raven_mcp.settings import ServerSettings

if TYPE_CHECKING:
    from raven_mcp.link import Link

REST_SECONDS = 60


class Stalled(RavenError):
    """The server did not answer in time."""


class Connector:
    """Each tool list that the server gives is saved, and passed to `listed`."""

    def __init__(
        self,
        settings: ServerSettings,
        files: Files,
        workspace: Path,
        listed: Callable[[Listing], Awaitable[None]],
    ) -> None:
        self._settings, self._files, self._workspace = settings, files, workspace
        self._listed = listed
        self._link: Link | None = None
        self._opening: asyncio.Task[Link] | None = None
        self._resting_until = 0.0

    async def link(self) -> "Link":
        """Callers share one attempt, and nobody waits soon again for a server that stalled."""
        if self._link and self._link.alive:
            return self._link
        if not self._opening or (self._opening.done() and time.monotonic() >= self._resting_until):
            self._opening = asyncio.create_task(self._open())
            self._opening.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._opening)

    async def close(self) -> None:
        if self._opening:
            self._opening.cancel()
            await asyncio.wait([self._opening])
        if self._link:
            await self._link.close()

    async def _open(self) -> "Link":
        await in_thread(import_module, "raven_mcp.operations")  # the SDK takes most of a second
        from raven_mcp.link import Link

        if self._link:
            await self._link.retire()
        self._link = link = Link(self._settings, self._files, self._workspace, self._keep)
        seconds = self._settings.connect_seconds
        try:
            async with asyncio.timeout(seconds):
                await link.opened()
        except TimeoutError:
            link.drop()
            self._resting_until = time.monotonic() + REST_SECONDS
            raise Stalled(
                tr("it did not answer within {seconds:g} s (connect_seconds)", seconds=seconds)
            ) from None
        return link

    async def _keep(self, listing: Listing) -> None:
        await in_thread(listing.save, self._files, self._settings.identity)
        await self._listed(listing)
