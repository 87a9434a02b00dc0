"""What an agent's folder holds, in no agent's format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import ClassVar

from raven_importer.report import Report
from raven_kernel import Json, Message


@dataclass(frozen=True)
class Fact:
    """One with a `section` belongs in the profile; any other is a note."""

    text: str
    section: str | None = None
    when: datetime | None = None


@dataclass
class Transcript:
    """The messages as the agent kept them. `shared`: others may have written in it."""

    messages: list[Message] = field(default_factory=list)
    workspace: str | None = None
    shared: bool = False


@dataclass(frozen=True)
class Chat:
    """Cheap to make. The `stamp` changes whenever what `read` gives does."""

    id: str
    short_name: str
    updated: float
    stamp: str
    read: Callable[[], Transcript]


@dataclass(frozen=True)
class Server:
    """`entry` is in the `mcpServers` format. `project` is the one folder that it was meant for."""

    name: str
    entry: Json
    project: str | None = None


class Agent(ABC):
    """Reads one agent's folder, and tells the report what it passes over."""

    name: ClassVar[str]
    usual_folder: ClassVar[str]
    variable: ClassVar[str | None] = None
    signs: ClassVar[tuple[str, ...]]
    """A folder is this agent's if it has any of these."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def is_there(self) -> bool:
        return any(any(self.folder.glob(sign)) for sign in self.signs)

    @abstractmethod
    def memory(self, report: Report) -> Iterator[tuple[Path, list[Fact]]]: ...

    @abstractmethod
    def skills(self, report: Report) -> Iterator[Path]: ...

    @abstractmethod
    def chats(self, report: Report) -> Iterator[Chat]: ...

    @abstractmethod
    def servers(self, report: Report) -> Iterator[Server]: ...
