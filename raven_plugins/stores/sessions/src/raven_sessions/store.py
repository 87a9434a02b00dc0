"""The folder of session files, shared safely between processes."""

import asyncio
import os
import re
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import IO

from raven_kernel import (
    Notice,
    Origin,
    RavenError,
    Session,
    SessionInfo,
    Turn,
    in_thread,
    open_private,
)
from raven_sessions.file_session import FileSession
from raven_sessions.lines import Header, read_line

KEPT_IN_MEMORY = 128
POLL_SECONDS = 0.02


class FileStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._recent: dict[str, FileSession] = {}

    @asynccontextmanager
    async def open(self, turn: Turn) -> AsyncIterator[Session]:
        name = turn.request.session
        path = self._path(name)
        with ExitStack() as stack:
            try:
                file = stack.enter_context(open_private(path, "a+b"))
                await _lock(file, turn)
                if turn.request.origin == Origin.USER:
                    self._mark_newest(name, turn.workspace)
            except OSError as error:
                raise RavenError(f"Cannot open {path}: {error.strerror}.") from None
            session = self._recent.pop(name, None)
            if session is None or not session.is_start_of(file):
                session = FileSession(name, path)
            if damaged := session.catch_up(file):
                await turn.emit(Notice(f"Skipped {damaged} damaged line(s) in {path}."))
            session.start(file, turn.workspace)
            try:
                yield session
            finally:
                session.file = None
                self._keep(session)
                # Each record has reached the system, which is enough for kill -9. This is for a
                # power cut, and too slow for every step.
                await in_thread(os.fsync, file.fileno())

    async def read(self, name: str) -> Session:
        stored = FileSession(name, self._path(name))
        with suppress(FileNotFoundError), stored.path.open("rb") as file:
            stored.catch_up(file)
        return Session(name, stored.messages)

    async def newest(self, workspace: Path) -> str | None:
        with suppress(FileNotFoundError):
            path = self._folder / os.readlink(self._link(workspace))
            if info := _describe(path):
                return info.name
            return next(
                (each.name for each in await self.list() if each.workspace == workspace), None
            )
        return None

    async def list(self) -> list[SessionInfo]:
        found = await in_thread(lambda: [_describe(path) for path in self._folder.glob("*.jsonl")])
        return sorted(filter(None, found), key=lambda info: info.updated, reverse=True)

    def _path(self, name: str) -> Path:
        """The hash keeps apart names that differ only in case, or in signs that a path lacks."""
        readable = re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[:48] or "session"
        return self._folder / f"{readable}.{_digest(name)}.jsonl"

    def _link(self, workspace: Path) -> Path:
        return self._folder / f"newest.{_digest(str(workspace))}"

    def _mark_newest(self, name: str, workspace: Path) -> None:
        """A link for each workspace, so that `--continue` reads one file and not all of them."""
        link = self._link(workspace)
        fresh = link.with_name(f".{os.urandom(8).hex()}")
        fresh.symlink_to(self._path(name).name)
        fresh.replace(link)

    def _keep(self, session: FileSession) -> None:
        self._recent[session.name] = session
        if len(self._recent) > KEPT_IN_MEMORY:
            del self._recent[next(iter(self._recent))]


async def _lock(file: IO[bytes], turn: Turn) -> None:
    """Held for the whole turn. The system drops it when the file closes or its process dies."""
    import portalocker

    waiting = False
    while True:
        with suppress(portalocker.AlreadyLocked):
            return portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
        if not waiting:
            waiting = True
            await turn.emit(
                Notice("Waiting for another Raven to finish with this session.", "info")
            )
        await asyncio.sleep(POLL_SECONDS)


def _describe(path: Path) -> SessionInfo | None:
    with suppress(FileNotFoundError, RavenError), path.open("rb") as file:
        entries = (read_line(line, path) for line in file)
        if header := next((each for each in entries if isinstance(each, Header)), None):
            updated = datetime.fromtimestamp(os.fstat(file.fileno()).st_mtime).astimezone()
            return SessionInfo(header.name, Path(header.workspace), updated)
    return None


def _digest(text: str) -> str:
    return sha256(os.fsencode(text)).hexdigest()[:20]
