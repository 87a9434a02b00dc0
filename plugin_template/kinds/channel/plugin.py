"""A channel in which a chat is a folder, with messages in `in/` and replies in `out/`."""

import asyncio
import time
from collections.abc import AsyncIterator
from pathlib import Path
from urllib.parse import quote, unquote

from pydantic import BaseModel, Field
from raven_kernel import Incoming, Raven, Reply, hookimpl, write_private

kernel_api = "1.0"


class Settings(BaseModel):
    """Read from [plugins.my-plugin] in Raven's config.toml."""

    poll_seconds: float = Field(0.2, gt=0)


class Folders:
    def __init__(self, root: Path, settings: Settings) -> None:
        self._root, self._settings = root, settings

    async def receive(self) -> AsyncIterator[Incoming]:
        """Connect here, and not before: most runs never listen."""
        while True:
            waiting = self._root.glob("*/in/*.txt")
            for written, file in sorted((file.stat().st_mtime_ns, file) for file in waiting):
                text = file.read_text("utf-8-sig", "replace").strip()
                if text:  # an empty file may still be being written
                    file.replace(file.with_suffix(".read"))
                    yield Incoming(text, unquote(file.parts[-3]), id=f"{written}-{file.stem}")
            await asyncio.sleep(self._settings.poll_seconds)

    async def send(self, chat: str, reply: Reply) -> None:
        if text := reply.text or reply.error:
            folder = self._root / quote(chat, safe="").replace(".", "%2E") / "out"
            write_private(folder / f"{time.time_ns()}.txt", text.encode())


@hookimpl
def register_channels(raven: Raven, settings: Settings) -> dict[str, Folders]:
    # In Raven's home, which the model cannot write to: a message speaks with the owner's rights.
    root = raven.home / "channels" / "my-plugin"
    return {"my-plugin": Folders(root, settings)}
