"""What has been said about attempts: files of JSON lines that are only ever added to."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import portalocker
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json

from raven_kernel import ConfigError, RavenError, open_private, suggest, tr, well_formed
from raven_tracing import Moment

FORMAT = 1
VERDICTS = ("pass", "fail", "infra")


class Entry(BaseModel):
    format_version: int = FORMAT
    attempt_id: str
    ts: Moment = Field(default_factory=lambda: datetime.now().astimezone())


class Verdict(Entry):
    verdict: Literal["pass", "fail", "infra"]
    source: str
    why: str = ""
    notes: str = ""
    model_labelled: bool = False

    @property
    def label(self) -> str:
        if self.model_labelled:
            return tr("{verdict} (model-labelled)", verdict=self.verdict)
        return self.verdict


class Merge(Entry):
    """`parts` are attempts, and none means a split. `sessions` has each trace's session."""

    parts: list[str]
    sessions: dict[str, str] = {}


E = TypeVar("E", bound=Entry)


class Ledger(Generic[E]):
    """`damaged` counts the lines that the last reading left out."""

    def __init__(self, file: Path, kind: type[E]) -> None:
        self.file, self._kind, self.damaged = file, kind, 0

    def read(self) -> list[E]:
        content = b""
        with accessing(self.file), suppress(FileNotFoundError):
            content = self.file.read_bytes().removeprefix(b"\xef\xbb\xbf")
        lines, parsed = list(filter(bytes.strip, content.split(b"\n"))), []
        for line in lines:
            with suppress(ValueError):
                match fields := from_json(line):
                    case {"format_version": int(version)} if version > FORMAT:
                        text = tr(
                            "{file} was written by a newer Raven. Upgrade to open it.",
                            file=self.file,
                        )
                        raise RavenError(text)
                parsed.append(fields)
        entries = valid(self._kind, parsed)
        self.damaged = len(lines) - len(entries)
        return entries

    def add(self, entry: E) -> None:
        with accessing(self.file), open_private(self.file, "a+b") as file:
            portalocker.lock(file, portalocker.LOCK_EX)
            file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
            # A torn line is ended and left in place.
            start = b"" if file.read(1) in (b"", b"\n") else b"\n"
            file.write(start + entry.model_dump_json().encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())


def state_folder(home: Path) -> Path:
    return home / "trajectories"


def verdicts_of(home: Path) -> Ledger[Verdict]:
    return Ledger(state_folder(home) / "verdicts.jsonl", Verdict)


def add_verdict(
    home: Path,
    attempt_id: str,
    verdict: str,
    source: str,
    why: str = "",
    model_labelled: bool = False,
    notes: str = "",
) -> None:
    """`attempt_id` is a whole id, such as a turn's, and `source` says who judged."""
    if verdict not in VERDICTS:
        hint = suggest(verdict, VERDICTS)
        raise ConfigError(tr("There is no verdict {name!r}. {hint}", name=verdict, hint=hint))
    texts = {"attempt_id": attempt_id, "source": source, "why": why, "notes": notes}
    fields = {name: well_formed(text) for name, text in texts.items()}
    judged = {"verdict": verdict, "model_labelled": model_labelled}
    verdicts_of(home).add(Verdict.model_validate({**fields, **judged}))


def standing(verdicts: Sequence[Verdict], attempt_id: str) -> Verdict | None:
    """The last wins, but a person outranks a model, and then the whole outranks its parts."""
    return max(
        reversed(verdicts),
        key=lambda each: (not each.model_labelled, each.attempt_id == attempt_id),
        default=None,
    )


def valid(kind: type[E], lines: Iterable[Any]) -> list[E]:
    entries = []
    for line in lines:
        with suppress(ValidationError):
            entries.append(kind.model_validate(line))
    return entries


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    with accessing(folder), open_private(folder / ".lock", "ab") as lock:
        portalocker.lock(lock, portalocker.LOCK_EX)
        yield


@contextmanager
def accessing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        file = error.filename or path
        raise RavenError(tr("Cannot use {file}: {why}.", file=file, why=error.strerror)) from None
