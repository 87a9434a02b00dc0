"""The folder of session files, shared safely between processes."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import IO

from raven_kernel import (
    Message,
    Notice,
    Origin,
    RavenError,
    Session,
    SessionInfo,
    Turn,
    check_session_name,
    in_thread,
    open_private,
    tr,
)
from raven_sessions.file_session import FileSession, cannot_write
from raven_sessions.lines import Header, read_line, write_header, write_record

KEPT_IN_MEMORY = 128
MARK_BYTES = 80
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
                file = stack.enter_context(await _open_locked(path, turn))
                if turn.request.origin == Origin.USER:
                    self._mark_newest(name, turn.workspace)
            except OSError as error:
                raise _cannot_open(path, error) from None
            session = self._recent.pop(name, None)
            if session is None or not session.is_start_of(file):
                session = FileSession(name, path)
            if damaged := session.catch_up(file):
                text = tr("Skipped {count} damaged line(s) in {file}.", count=damaged, file=path)
                await turn.emit(Notice(text))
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
        try:
            with suppress(FileNotFoundError), stored.path.open("rb") as file:
                stored.catch_up(file)
        except OSError as error:
            raise _cannot_open(stored.path, error) from None
        return stored.copy()

    async def first_message(self, name: str) -> Message | None:
        """What `read` would begin with, at the cost of the file's first lines."""
        with suppress(OSError), (path := self._path(name)).open("rb") as file:
            entries = (read_line(line, path) for line in file)
            return next((each for each in entries if isinstance(each, Message)), None)
        return None

    async def newest(self, workspace: Path) -> str | None:
        if (marked := _marked(self._mark(workspace))) is None:
            return None
        if marked and (info := _describe(self._folder / marked)):
            return info.name
        return next((each.name for each in await self.list() if each.workspace == workspace), None)

    async def list(self) -> list[SessionInfo]:
        found = await in_thread(lambda: [_describe(path) for path in self._folder.glob("*.jsonl")])
        return sorted(filter(None, found), key=lambda info: info.updated, reverse=True)

    async def create(self, name: str, workspace: Path, messages: Sequence[Message]) -> None:
        check_session_name(name)
        await in_thread(self._create, name, workspace, messages)

    async def delete(self, name: str) -> bool:
        path = self._path(name)
        try:
            with path.open("rb") as file:
                if not _try_lock(file):
                    text = tr("The session {name!r} is in use. Stop its turn first.", name=name)
                    raise RavenError(text)
                if not _is_at(file, path):
                    return False
                # A later session of this name must not inherit the marks.
                for mark in (self._folder / "newest").glob("[!.]*"):
                    if _marked(mark) == path.name:
                        os.truncate(mark, 0)
                path.unlink()
        except FileNotFoundError:
            return False
        except OSError as error:
            text = tr("Cannot delete {file}: {why}.", file=path, why=error.strerror)
            raise RavenError(text) from None
        self._recent.pop(name, None)
        return True

    def _create(self, name: str, workspace: Path, messages: Sequence[Message]) -> None:
        """The file appears whole or not at all. Unlike a rename, a link never replaces one."""
        path = self._path(name)
        draft = _draft(path)
        try:
            with open_private(draft, "xb") as file:
                file.write(write_header(Header(name, str(workspace))))
                file.writelines(map(write_record, messages))
                file.flush()
                os.fsync(file.fileno())
            os.link(draft, path)
            self._mark_newest(name, workspace)
        except OSError as error:
            if isinstance(error, FileExistsError) and path.exists():
                raise RavenError(tr("There is already a session {name!r}.", name=name)) from None
            raise cannot_write(path, error) from None
        finally:
            with suppress(OSError):
                draft.unlink()

    def _path(self, name: str) -> Path:
        """The hash keeps apart names that differ only in case, or in signs that a path lacks."""
        readable = re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[:48] or "session"
        return self._folder / f"{readable}.{_digest(name)}.jsonl"

    def _mark(self, workspace: Path) -> Path:
        """Names the workspace's newest file, so that `--continue` need not read all of them."""
        return self._folder / "newest" / _digest(str(workspace))

    def _mark_newest(self, name: str, workspace: Path) -> None:
        """In place, with one write of one size: a new file for each turn is slow."""
        mark = self._mark(workspace)
        if not mark.exists():
            open_private(mark, "ab").close()
        with mark.open("r+b", buffering=0) as file:
            file.write(self._path(name).name.ljust(MARK_BYTES).encode())

    def _keep(self, session: FileSession) -> None:
        self._recent[session.name] = session
        if len(self._recent) > KEPT_IN_MEMORY:
            del self._recent[next(iter(self._recent))]


async def _open_locked(path: Path, turn: Turn) -> IO[bytes]:
    """Held for the whole turn. The system drops the lock when the file closes or its process dies.

    The file is opened anew for each try: the one that was waited for may have been deleted.
    """
    waiting = False
    while True:
        with ExitStack() as stack:
            file: IO[bytes] = stack.enter_context(open_private(path, "a+b"))
            if _try_lock(file) and _is_at(file, path):
                stack.pop_all()
                return file
        if not waiting:
            waiting = True
            text = tr("Waiting for another Raven to finish with this session.")
            await turn.emit(Notice(text, "info"))
        await asyncio.sleep(POLL_SECONDS)


def _try_lock(file: IO[bytes]) -> bool:
    import portalocker

    with suppress(portalocker.AlreadyLocked):
        portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
        return True
    return False


def _is_at(file: IO[bytes], path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    return False


def _marked(mark: Path) -> str | None:
    """Empty if the session that it named was deleted. A power cut may have left zeros in it."""
    with suppress(FileNotFoundError):
        return mark.read_text("ascii", "ignore").replace("\0", "").rstrip()
    return None


def _draft(path: Path) -> Path:
    return path.with_name(f".{os.urandom(8).hex()}.tmp")


def _cannot_open(path: Path, error: OSError) -> RavenError:
    return RavenError(tr("Cannot open {file}: {why}.", file=path, why=error.strerror))


def _describe(path: Path) -> SessionInfo | None:
    with suppress(OSError, RavenError), path.open("rb") as file:
        entries = (read_line(line, path) for line in file)
        if header := next((each for each in entries if isinstance(each, Header)), None):
            updated = datetime.fromtimestamp(os.fstat(file.fileno()).st_mtime).astimezone()
            return SessionInfo(header.name, Path(header.workspace), updated)
    return None


def _digest(text: str) -> str:
    return sha256(os.fsencode(text)).hexdigest()[:20]
