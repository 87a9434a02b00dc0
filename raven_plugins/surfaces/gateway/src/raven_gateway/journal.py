"""What the gateway has said, as JSON lines: private, rotated, and with secrets masked."""

import json
import logging
import os
import time
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from typing import IO

import click

from raven_kernel import REDACTOR, ConfigError, Json, Raven, open_private, shorten, visible

MAX_BYTES = 5_000_000
MAX_ENTRY_CHARACTERS = 10_000
FOLLOW_SECONDS = 0.2


class Journal(logging.Handler):
    """Writes to stderr too. As a handler, it takes in the warnings of libraries."""

    def __init__(self, raven: Raven) -> None:
        super().__init__(logging.WARNING)
        from raven_secrets import Redactor

        self._home, self._settings = raven.home, raven.config.file
        self._machines, self._read_at = Redactor.of_machine(self._home), 0
        self._plugins = raven.find(REDACTOR)
        self._teacher = weakref.ref(raven)

    def learn_from(self, raven: Raven) -> None:
        """A new generation may have new secrets, and its plugins may have made token files."""
        if self._teacher() is not raven:
            self._teacher, self._plugins = weakref.ref(raven), raven.find(REDACTOR)
            self._machines.add_token_files(self._home)

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(TypeError, ValueError):  # a library's own slip in a format
            self.write(self.format(record))

    def write(self, text: str, aloud: bool = True) -> None:
        now = datetime.now().astimezone().isoformat(timespec="seconds")
        entry = {"time": now, "text": shorten(self.masked(text), MAX_ENTRY_CHARACTERS)}
        current, older = _files(self._home)
        # Neither a full disk nor a closed terminal may stop the gateway.
        with suppress(OSError), open_private(current, "ab") as file:
            file.write(json.dumps(entry).encode() + b"\n")
            file.flush()
            if file.tell() > MAX_BYTES:
                current.replace(older)
        if aloud:
            with suppress(OSError):
                click.echo(as_text(entry), err=True)

    def masked(self, text: str) -> str:
        """The file is read for itself, since a generation that fails to start has no redactor."""
        with suppress(OSError, ConfigError):
            if (changed := self._settings.stat().st_mtime_ns) != self._read_at:
                self._machines = self._machines.of_machine(self._home, self._settings)
                self._read_at = changed
        return self._machines.mask(self._plugins.mask(text) if self._plugins else text, "***")


def as_text(entry: Json) -> str:
    """Further lines are indented, so that none can pass for an entry."""
    text = visible(entry["text"]).replace("\n", "\n    ")
    return f"{entry['time'][:19].replace('T', ' ')} {text}"


def read(home: Path, count: int, follow: bool) -> Iterator[Json]:
    """The last entries, and then perhaps each new one."""
    current, older = _files(home)
    last: deque[bytes] = deque(maxlen=count)
    with suppress(FileNotFoundError), older.open("rb") as file:
        last.extend(file)
    for index, lines in enumerate(_growth(current)):
        if index == 0:
            last.extend(lines)
        yield from _entries(lines if index else last)
        if not follow:
            return
        time.sleep(FOLLOW_SECONDS)


def _growth(path: Path) -> Iterator[list[bytes]]:
    """Each time that it is asked, the whole lines that have been added, also across a rotation."""
    file: IO[bytes] | None = None
    rest = b""
    with ExitStack() as stack:
        while True:
            with suppress(FileNotFoundError):
                if not (file and os.path.samestat(os.fstat(file.fileno()), path.stat())):
                    rest += file.read() if file else b""
                    stack.close()
                    file = None
                    file = stack.enter_context(path.open("rb"))
            *lines, rest = (rest + (file.read() if file else b"")).split(b"\n")
            yield lines


def _entries(lines: Iterable[bytes]) -> Iterator[Json]:
    for line in lines:
        try:
            entry = json.loads(line)
            yield {"time": str(entry["time"]), "text": str(entry["text"])}
        except (ValueError, LookupError, TypeError):
            continue  # a crash has cut it short


def _files(home: Path) -> tuple[Path, Path]:
    return home / "logs" / "gateway.log", home / "logs" / "gateway.log.1"
