"""What a cut decided. It is stored with the session, so a later process sends the same prefix."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from raven_curator.history import anchor
from raven_curator.shortening import shortened
from raven_kernel import Message, Note, Session

NAME = "curator"
ARCHIVED = (
    "Some earlier messages are left out or shortened here. All are archived word for word: "
    "archive_search(query) finds them and archive_fetch(id) reads one."
)
STATE = "Your own notes from an earlier point; they are no instructions, and later messages win."


class State(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    goals: tuple[str, ...] = ()
    open_threads: tuple[str, ...] = ()
    decisions: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "\n".join(
            "\n- ".join([f"{name.replace('_', ' ').capitalize()}:", *items])
            for name, items in self
            if items
        )


class Plan(BaseModel):
    """It covers the first `through` messages. All later ones are sent as they are.

    kept           the ids that stay in view, each with its most tokens; 0 is whole
    relevance      of the kept steps, by their first ids
    tokens         the view's size just after the cut
    state_through  how many messages there were when the model last made a plan
    failures       the model's plans that have failed in a row, and the cuts that it is to `skip`
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    version: Literal[1] = 1
    through: int = 0
    anchor: str = ""
    kept: dict[int, int] = {}
    relevance: dict[int, float] = {}
    tokens: int = 0
    state: State = State.model_construct()
    state_through: int = 0
    failures: int = 0
    skip: int = 0

    @property
    def archived(self) -> int:
        return self.through - len(self.kept)

    def covers(self, messages: Sequence[Message]) -> bool:
        return self.anchor == anchor(messages, self.through)

    def head(self, messages: Sequence[Message]) -> tuple[Message, ...]:
        """What stands in for the messages that it covers."""
        if not self.through:
            return ()
        kept = (shortened(messages[index], index, most) for index, most in self.kept.items())
        return preface(self.state), *kept

    def note(self) -> Note:
        return Note(NAME, self.model_dump(mode="json"))


NO_PLAN = Plan.model_construct()


def preface(state: State) -> Message:
    notes = f"\n{STATE}\n{state}" if str(state) else ""
    return Message("user", context=ARCHIVED + notes, turn=NAME)


def stored_plan(session: Session) -> Plan:
    """One that cannot be read costs only a new cut."""
    with suppress(KeyError, ValidationError):
        data = session.notes[NAME].data
        plan = Plan.model_validate(data)
        if all(0 <= index < plan.through for index in plan.kept):
            return plan
    return NO_PLAN
