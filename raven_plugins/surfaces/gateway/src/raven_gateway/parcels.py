"""Copies of the files in letters, so that what is sent is what was there when it was asked for."""

import asyncio
import os
import shutil
import stat
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from raven_channels import MAX_ATTACHMENT_BYTES, Letter, escaped
from raven_kernel import RavenError, ToolError, explain, in_thread, new_id, open_private, tr

if TYPE_CHECKING:
    from raven_gateway.service import Gateway

FIRST_LOOK_SECONDS, LONGEST_PAUSE = 0.1, 600


class Parcels:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway, self._folder = gateway, gateway.home / "gateway" / "parcels"
        self._packing: set[str] = set()
        self._packed = asyncio.Event()

    @contextmanager
    def packing(self) -> Iterator[Callable[[str], Awaitable[Path]]]:
        """Gives what copies a real path. Post the letter inside this: unnamed copies go."""
        key, numbers = new_id(), count()

        async def pack(real: str) -> Path:
            return await in_thread(self._copy, real, self._folder / key / str(next(numbers)))

        self._packing.add(key)
        try:
            yield pack
        finally:
            self._packing.discard(key)
            if next(numbers):
                self._packed.set()

    @asynccontextmanager
    async def sealed(self, letter: Letter) -> AsyncIterator[Letter]:
        """A turn's letter as it may leave. A file that cannot go is named in its text."""
        texts, copies = [letter.text], []
        with self.packing() as pack:
            for file in letter.files:
                try:
                    copies.append(await pack(self._real(file)))
                except (ToolError, OSError) as error:
                    self._gateway.tell(explain(error))
                    texts.append(tr("The file {name} could not be sent.", name=escaped(file.name)))
            text = self._gateway.masked("\n\n".join(filter(None, texts)))
            yield replace(letter, text=text, files=tuple(copies))

    async def keep_tidy(self) -> None:
        """Looks again, ever less often, while there are parcels."""
        pause = FIRST_LOOK_SECONDS
        while True:
            left = True
            with suppress(RavenError, OSError):
                left = await self._sweep()
            try:
                async with asyncio.timeout(pause if left else None):
                    await self._packed.wait()
            except TimeoutError:
                pause = min(pause * 2, LONGEST_PAUSE)
            else:
                self._packed.clear()
                pause = FIRST_LOOK_SECONDS

    def _real(self, file: Path) -> str:
        """Since a tool named the file, the agent may have put a link in its place or on its way."""
        folder = os.path.realpath(file.parent)
        in_reach = file.is_relative_to(self._gateway.raven.workspace)
        if in_reach and folder != os.path.abspath(file.parent):
            raise ToolError(f"{file} is reached through a link, so it was not sent.")
        return os.path.join(folder, file.name)

    async def _sweep(self) -> bool:
        """Whether any are left. A letter that has failed keeps its files, for a retry."""
        if not (top := self._folder).exists():
            return False
        # In this order: a parcel that is no longer being packed has its letter in the outbox.
        if not (finished := set(os.listdir(top)) - self._packing):
            return False
        letters = await self._gateway.mailbox.letters()
        needed = {file.parent.parent.name for each in letters for file in each.letter.files}
        for key in finished - needed:
            await in_thread(shutil.rmtree, top / key, ignore_errors=True)
        return bool(finished & needed)

    def _copy(self, real: str, folder: Path) -> Path:
        content = _read(real)
        if self._gateway.masked(text := content.decode(errors="replace")) != text:
            raise ToolError(f"{real} holds a secret, so nothing was sent. Send a copy without it.")
        with open_private(copy := folder / os.path.basename(real), "xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        return copy


def _read(real: str) -> bytes:
    def at_once(path: str, flags: int) -> int:
        return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)

    try:
        with open(real, "rb", opener=at_once) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise ToolError(f"{real} is not a plain file, so nothing was sent.")
            content = file.read(MAX_ATTACHMENT_BYTES + 1)
    except OSError as error:
        raise ToolError(f"{real} cannot be read ({error.strerror}), so nothing was sent.") from None
    if len(content) > MAX_ATTACHMENT_BYTES:
        raise ToolError(f"{real} is over {MAX_ATTACHMENT_BYTES:,} bytes, so nothing was sent.")
    return content
