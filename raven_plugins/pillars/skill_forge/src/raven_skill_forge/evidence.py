"""What is known of a finished turn."""

from hashlib import sha256
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel

Outcome = Literal["pass", "fail", "infra"]
Witness = Literal["user", "correction", "judge", "turn"]
BY_AUTHORITY: tuple[Witness, ...] = ("user", "correction", "judge", "turn")
FORMAT = 1


def digest(text: str) -> str:
    """Whoever submits a turn chooses its id, so only a digest names a file."""
    return sha256(text.encode(errors="replace")).hexdigest()[:16]


class Stored(BaseModel):
    format_version: int = FORMAT


class Judged(BaseModel):
    turn: str
    verdicts: dict[Witness, Outcome] = {}

    @property
    def outcome(self) -> Outcome:
        return next((self.verdicts[who] for who in BY_AUTHORITY if who in self.verdicts), "infra")


class Case(Judged, Stored):
    """The only place for a conversation's text. `used` and `led_to` name skills."""

    session: str
    workspace: Path
    at: AwareDatetime
    request: str
    steps: list[str]
    errors: list[str] = []
    complaints: dict[Witness, str] = {}
    untrusted: bool = False
    used: list[str] = []
    led_to: str = ""

    @property
    def key(self) -> str:
        return digest(self.turn)

    @property
    def tools(self) -> set[str]:
        return {step.partition(" ")[0] for step in self.steps}


class Verdict(BaseModel):
    turn: str
    witness: Witness
    outcome: Outcome
    why: str = ""
    untrusted: bool = False


class Sighting(Stored):
    """What a turn leaves in the inbox. `reads` has the digest of each skill's text.

    `standing` names the skills that it got because they are always given.
    Only a turn that a person `is_asked` for makes its day a day of use.
    """

    turn: str
    session: str
    at: AwareDatetime
    is_asked: bool = True
    reads: dict[str, str] = {}
    standing: list[str] = []
    case: Case | None = None
    correction: Verdict | None = None
