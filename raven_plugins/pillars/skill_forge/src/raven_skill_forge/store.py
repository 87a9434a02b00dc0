"""The forge's files. Each is replaced whole, and whoever changes one holds the lock."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path
from typing import TypeVar

from pydantic import AwareDatetime, BaseModel, Field
from pydantic_core import from_json

from raven_kernel import RavenError, open_private, tr, write_private
from raven_skill_forge.evidence import FORMAT, Case, Sighting, Stored, Verdict, digest
from raven_skill_forge.record import Change

S = TypeVar("S", bound=Stored)

NEWS_KEPT = 20
POSTING_SECONDS = 3600


class State(Stored):
    """`settling` has the cases to cluster, each with its time; `early` verdicts lack a case yet."""

    days_in_use: int = 0
    last_day: date | None = None
    tidied_on: int = 0
    calls_on: date | None = None
    calls: int = 0
    verdicts_read: int = 0
    settling: dict[str, AwareDatetime] = Field(default_factory=dict)
    failing: list[str] = Field(default_factory=list)
    early: list[Verdict] = Field(default_factory=list)


class Item(BaseModel):
    name: str
    change: Change


class News(Stored):
    items: list[Item] = Field(default_factory=list)


class Damaged(RavenError):
    pass


class Store:
    def __init__(self, home: Path) -> None:
        self.home, self.folder = home, home / "skill_forge"
        self.news_file = self.folder / "news.json"

    @contextmanager
    def locked(self, *, wait: bool = True) -> Iterator[None]:
        import portalocker

        manner = portalocker.LOCK_EX if wait else portalocker.LOCK_EX | portalocker.LOCK_NB
        try:
            with open_private(self.folder / ".lock", "ab") as lock:
                portalocker.lock(lock, manner)
                yield
        except OSError as error:
            file = error.filename or self.folder
            text = tr("Cannot use {file}: {why}.", file=file, why=error.strerror)
            raise RavenError(text) from None

    def state(self) -> State:
        return read(self.folder / "state.json", State) or State()

    def save_state(self, state: State) -> None:
        write(self.folder / "state.json", state)

    def post(self, sighting: Sighting) -> None:
        """Takes no lock, since the name is new. Names sort by age."""
        name = f"{time.time_ns():020}-{digest(sighting.turn)}-{digest(sighting.session)}.json"
        write(self.folder / "inbox" / name, sighting)

    def inbox(self) -> list[Path]:
        return sorted(self.folder.glob("inbox/[!.]*.json"))

    def case(self, key: str) -> Case | None:
        """A damaged case is only one example fewer."""
        with suppress(Damaged):
            return read(self._case_file(key), Case)
        return None

    def case_keys(self) -> list[str]:
        return [file.stem for file in self.folder.glob("cases/[!.]*.json")]

    def cases(self) -> list[Case]:
        return sorted(filter(None, map(self.case, self.case_keys())), key=lambda each: each.at)

    def save_case(self, case: Case) -> None:
        write(self._case_file(case.key), case)

    def keep_cases(self, kept: set[str]) -> list[str]:
        """Gives the keys of the others, which are deleted."""
        gone = [key for key in self.case_keys() if key not in kept]
        for key in gone:
            self._case_file(key).unlink(missing_ok=True)
        self._sweep()
        return gone

    def forget(self, session: str) -> list[str]:
        with self.locked():
            for file in self.folder.glob(f"inbox/*-{digest(session)}.json*"):
                file.unlink(missing_ok=True)
            return self.keep_cases({each.key for each in self.cases() if each.session != session})

    def add_news(self, items: list[Item]) -> None:
        write(self.news_file, News(items=[*self._news(), *items][-NEWS_KEPT:]))

    def take_news(self) -> list[Item]:
        """None while the files are busy, since a turn waits for this."""
        import portalocker

        with suppress(portalocker.AlreadyLocked), self.locked(wait=False):
            items = self._news()
            self.news_file.unlink(missing_ok=True)
            return items
        return []

    def _sweep(self) -> None:
        """Deletes the half-written files of processes that ended. They may hold a chat's text."""
        for pattern in (".*.json.*", "cases/.*.json.*", "skills/*/.*.json.*", "skills/*/.*.md.*"):
            for file in self.folder.glob(pattern):
                file.unlink(missing_ok=True)
        for file in self.folder.glob("inbox/.*.json.*"):
            with suppress(FileNotFoundError):
                if time.time() - file.stat().st_mtime > POSTING_SECONDS:
                    file.unlink()

    def _news(self) -> list[Item]:
        with suppress(Damaged):
            return (read(self.news_file, News) or News()).items
        return []

    def _case_file(self, key: str) -> Path:
        return self.folder / "cases" / f"{key}.json"


def read(file: Path, kind: type[S]) -> S | None:
    try:
        match fields := from_json(file.read_text("utf-8-sig")):
            case {"format_version": int(version)} if version > FORMAT:
                text = tr("{file} was written by a newer Raven. Upgrade to open it.", file=file)
                raise RavenError(text)
        return kind.model_validate(fields)
    except FileNotFoundError:
        return None
    except ValueError:
        raise damaged(file) from None


def damaged(file: Path) -> Damaged:
    return Damaged(tr("{file} is damaged. Mend it, or delete it.", file=file))


def write(file: Path, content: Stored) -> None:
    write_private(file, content.model_dump_json(indent=2).encode() + b"\n")
