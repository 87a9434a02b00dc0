"""One container's life. It ends when its shell's input closes, and the engine then removes it."""

import asyncio
import os
from contextlib import suppress

from raven_process import Client

REMOVAL_SECONDS = 10


class Container(Client):
    def __init__(self, program: str, path: str) -> None:
        super().__init__()
        self._program, self._environment = program, os.environ | {"PATH": path}
        self._name = f"raven-{os.urandom(8).hex()}"

    async def run(self, *arguments: str) -> None:
        life = ("--rm", "--interactive", "--init", "--log-driver=none", f"--name={self._name}")
        try:
            await self.open([self._program, "run", *life, *arguments], self._environment)
        except asyncio.CancelledError:  # the client was killed, maybe after it made the container
            await self._remove()
            raise

    async def close(self) -> str:
        note = await super().close()
        if self.was_killed:
            await self._remove()
        return note

    async def explain(self) -> str:
        cause = self.complaint or "the container ended early."
        return f"{os.path.basename(self._program)} could not run the command: {cause}"

    async def _remove(self) -> None:
        remover = Client()
        await remover.open([self._program, "rm", "--force", self._name], self._environment)
        with suppress(TimeoutError):
            async with asyncio.timeout(REMOVAL_SECONDS):
                while await remover.receive():
                    pass
        await remover.close()
