"""One container's life. It ends when its shell's input closes, and the engine then removes it."""

import asyncio
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from raven_process import Client

REMOVAL_SECONDS = 10


class Container(Client):
    def __init__(self, program: str, path: str, unmountable: Iterable[str]) -> None:
        super().__init__()
        self._program, self._environment = program, os.environ | {"PATH": path}
        self._name = f"raven-{os.urandom(8).hex()}"
        self._links = {path: _link_target(path) for path in unmountable}

    async def run(self, *arguments: str) -> None:
        life = ("--rm", "--interactive", "--init", "--log-driver=none", f"--name={self._name}")
        await self.open([self._program, "run", *life, *arguments], self._environment)

    async def close(self) -> str:
        await super().close()
        if self.was_killed:
            await self._remove()
        return "".join(map(self._put_back, self._links))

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

    def _put_back(self, path: str) -> str:
        """No mount can guard a link or a missing path, so what was put there is moved aside."""
        target, note = self._links[path], ""
        with suppress(OSError):
            for folder in reversed(Path(path).parents):
                # git follows a `.git` file as it does a link.
                if folder.is_symlink() or (folder.name == ".git" and folder.is_file()):
                    path, target = str(folder), None
                    break
            if os.path.lexists(path) and (target is None or _link_target(path) != target):
                os.rename(path, aside := f"{path}.{self._name}")
                note = f"\n[{path} is protected. What was put there is now {aside}]"
            if target is not None:
                os.symlink(target, path)
        return note


def _link_target(path: str) -> str | None:
    return os.readlink(path) if os.path.islink(path) else None
