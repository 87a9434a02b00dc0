"""Records what has come, so that nothing comes twice, also after it was deleted here."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from raven_kernel import RavenError, open_private, tr

VERSION = 1


class Ledger:
    """Without a file, as in a dry run, it forgets what it is told when the run ends."""

    def __init__(self, path: Path, file: IO[str] | None) -> None:
        self._file = file
        self.entries: dict[str, Any] = {}
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError, TypeError, KeyError):  # a crash cut it short
                record = json.loads(line)
                if record["version"] > VERSION:
                    text = tr("{file} was written by a newer Raven. Upgrade first.", file=path)
                    raise RavenError(text)
                self.entries.update(record["entries"])

    def record(self, entries: Mapping[str, Any]) -> None:
        self.entries.update(entries)
        if self._file:
            # The line break comes first, to end a line that a crash left open.
            self._file.write("\n" + json.dumps({"version": VERSION, "entries": entries}))
            self._file.flush()


@contextmanager
def open_ledger(home: Path, dry_run: bool) -> Iterator[Ledger]:
    import portalocker

    path = home / "imported.jsonl"
    try:
        if dry_run:
            yield Ledger(path, None)
            return
        with open_private(path, "a", encoding="ascii") as file:
            portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
            yield Ledger(path, file)
    except portalocker.AlreadyLocked:
        raise RavenError(tr("Another import is running. Wait for it to end.")) from None
    except OSError as error:
        text = tr("Cannot use {file}: {why}.", file=error.filename or path, why=error.strerror)
        raise RavenError(text) from None
