"""Files that are slow to come. Their message waits in its own conversation, and holds no other."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace

from raven_channels import Attachment
from raven_gateway.attaching import Enclosure, cut_short, fetch
from raven_gateway.mailbox import Mailbox
from raven_kernel import Busy, Control, RavenError, TurnRequest

QUICK_SECONDS = 0.5


@dataclass
class Download:
    session: str
    stand_in: str
    task: asyncio.Task[Enclosure]


class Downloads:
    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._slow: dict[str, Download] = {}

    async def begin(self, request: TurnRequest, files: tuple[Attachment, ...]) -> TurnRequest:
        """The request to store at once: with its files if they come quickly, else a stand-in."""
        if any(each.session == request.session for each in self._slow.values()):
            request = replace(request, busy=Busy.APPEND)  # by steering, it would overtake them
        if not files:
            return request
        if all(each.at_hand for each in files):
            return (await fetch(request, files)).added_to(request)
        fetching = asyncio.create_task(fetch(request, files))
        await asyncio.wait([fetching], timeout=QUICK_SECONDS)
        if fetching.done():
            return fetching.result().added_to(request)
        request, stand_in = replace(request, busy=Busy.APPEND), cut_short(files)
        task = asyncio.create_task(self._store(request, fetching))
        self._slow[request.id] = Download(request.session, stand_in.note, task)
        return stand_in.added_to(request)

    async def complete(self, request: TurnRequest, control: Control) -> TurnRequest:
        """When its turn has come. Meanwhile, another turn may have its place."""
        if not (download := self._slow.get(request.id)):
            return request
        async with control.step_aside():
            enclosure = await asyncio.shield(download.task)
        self.drop(request.id)
        return enclosure.added_to(request, instead_of=download.stand_in)

    def drop(self, id: str) -> None:
        if download := self._slow.pop(id, None):
            download.task.cancel()

    async def finish(self, seconds: float) -> None:
        if tasks := [each.task for each in self._slow.values()]:
            await asyncio.wait(tasks, timeout=seconds)

    def drop_all(self) -> None:
        for id in list(self._slow):
            self.drop(id)

    async def _store(self, request: TurnRequest, fetching: asyncio.Task[Enclosure]) -> Enclosure:
        enclosure = await fetching
        with suppress(RavenError):  # the turn has its files all the same
            await self._mailbox.amend(enclosure.added_to(request))
        return enclosure
