"""What the channel keeps on disk."""

from hashlib import sha256
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from raven_kernel import RavenError, in_thread, tr, write_private

FORMAT = 1


def digest(*parts: str) -> str:
    return sha256(ascii(parts).encode()).hexdigest()[:24]


class Stored(BaseModel, defer_build=True):
    format: int = FORMAT

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            content = file.read_bytes()
            if Stored.model_validate_json(content).format > FORMAT:
                raise RavenError(tr("{file} is from a newer Raven. Update this one.", file=file))
            return cls.model_validate_json(content)
        except FileNotFoundError:
            return cls()
        except ValidationError:
            text = tr("{file} is damaged. Delete it to start afresh.", file=file)
            raise RavenError(text) from None

    async def write(self, file: Path) -> None:
        await in_thread(write_private, file, self.model_dump_json().encode())


class SignIn(Stored):
    token: str = ""
    device: str = ""


class Identity(Stored):
    """The account's private cross-signing keys, by their use."""

    keys: dict[str, str] = {}


class Trial(BaseModel, defer_build=True):
    """A room in which nobody has been let in yet."""

    inviter: str
    since: float


class Locked(BaseModel, defer_build=True):
    """An encrypted event whose key has not come yet. It stays JSON text, however odd it is."""

    room: str
    event: str
    since: float


class Asked(BaseModel, defer_build=True):
    """A message to Raven. `thread` is empty in the main timeline."""

    chat: str
    event: str
    thread: str
    at: float


class Ledger(Stored):
    """Times are Unix seconds.

    position  the sync token up to which every message is on disk
    rooms     those that have been read up to there
    known     people who have been let in
    joining   accepted invitations, each with its failed attempts
    asked     the latest messages to Raven, by the key of their answers
    told      the latest things that a room is to hear only once
    """

    position: str = ""
    first_start: float = 0
    rooms: set[str] = set()
    known: set[str] = set()
    trials: dict[str, Trial] = {}
    joining: dict[str, int] = {}
    leaving: list[str] = []
    locked: list[Locked] = []
    asked: dict[str, Asked] = {}
    told: list[str] = []


def ledger_file(home: Path, user: str) -> Path:
    return home / "gateway" / "matrix" / f"{digest(user)}.json"
