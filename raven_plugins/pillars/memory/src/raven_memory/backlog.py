"""What people have said and annotation has not yet read: one small file for each message."""

import json
import os
import re
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from raven_kernel import open_private, write_private
from raven_memory.scopes import digest

FORMAT = 1
_NAME = rf"(\d+)\.([a-z0-9-]+)\.(\w+)\.(\d+)\.v{FORMAT}\.json"
_SENTENCE_END = r"(?<=[。！？\n])|(?<=[.!?] )"


def sentences(text: str) -> list[str]:
    return [each for each in re.split(_SENTENCE_END, text) if each]


@dataclass(frozen=True)
class Said:
    """`noted` has the keys of the notes that `remember` made in the message's turn."""

    text: str
    person: str
    when: str | None
    is_pasted: bool = False
    noted: list[str] = field(default_factory=list)


@dataclass(frozen=True, order=True)
class Ticket:
    """All that a file's name tells, so that finding what is due opens none."""

    number: int
    scope: str
    conversation: str
    tries: int = 0

    @property
    def name(self) -> str:
        return f"{self.number}.{self.scope}.{self.conversation}.{self.tries}.v{FORMAT}.json"


class Backlog:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._last = 0

    def put(self, said: Said, scope: str, session: str) -> None:
        """It does not wait for the disk, since a reply is waiting for it."""
        self._last = max(time.time_ns(), self._last + 1)
        path = self._folder / Ticket(self._last, scope, digest(session)).name
        with open_private(draft := path.with_name(f".{path.name}.tmp"), "wb") as file:
            file.write(json.dumps(asdict(said)).encode())
        draft.replace(path)

    def tickets(self) -> list[Ticket]:
        """Oldest first."""
        names = os.listdir(self._folder) if self._folder.is_dir() else []
        found = filter(None, (re.fullmatch(_NAME, name) for name in names))
        return sorted(Ticket(int(each[1]), each[2], each[3], int(each[4])) for each in found)

    def read(self, ticket: Ticket) -> Said | None:
        """`None` if it has gone, or a power cut has left it empty."""
        with suppress(FileNotFoundError, ValueError, TypeError):
            return Said(**json.loads((self._folder / ticket.name).read_bytes()))
        return None

    def drop(self, ticket: Ticket) -> None:
        (self._folder / ticket.name).unlink(missing_ok=True)

    def count_failure(self, ticket: Ticket) -> None:
        again = replace(ticket, tries=ticket.tries + 1)
        with suppress(FileNotFoundError):
            (self._folder / ticket.name).replace(self._folder / again.name)

    def drop_session(self, session: str) -> None:
        conversation = digest(session)
        for ticket in self.tickets():
            if ticket.conversation == conversation:
                self.drop(ticket)
        self._bookmark(session).unlink(missing_ok=True)

    def strike(self, scope: str, keys: Collection[str], tells: Callable[[str], bool]) -> int:
        """Takes out the sentences that tell of something, and the messages behind these notes."""
        changed = 0
        for ticket in self.tickets():
            if ticket.scope != scope or not (said := self.read(ticket)):
                continue
            rest = "".join(each for each in sentences(said.text) if not tells(each))
            if not rest.strip() or any(key in keys for key in said.noted):
                self.drop(ticket)
            elif rest != said.text:
                content = json.dumps(asdict(replace(said, text=rest)))
                write_private(self._folder / ticket.name, content.encode())
            else:
                continue
            changed += 1
        return changed

    def taken_from(self, session: str) -> int:
        """How many messages of a stored session have been queued."""
        with suppress(FileNotFoundError, ValueError):
            return int(self._bookmark(session).read_bytes())
        return 0

    def mark_taken(self, session: str, count: int) -> None:
        write_private(self._bookmark(session), b"%d" % count)

    def _bookmark(self, session: str) -> Path:
        return self._folder / "taken" / digest(session)
