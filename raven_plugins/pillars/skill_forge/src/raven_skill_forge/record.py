"""A skill's life, as a state machine that touches no file and asks no model."""

from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import AwareDatetime, BaseModel, Field

from raven_kernel import ConfigError, tr
from raven_skill_forge.evidence import Judged, Stored, Verdict, digest

Author = Literal["forge", "user"]
Hold = Literal["untrusted", "personal", "edited", "always_ask"]
Why = Hold | Literal["failing", "unused", "worse", "removed", ""]
Action = Literal[
    "drafted", "revised", "held", "approved", "rejected", "edited", "rolled_back", "retired", "due"
]

FAILURES_TO_REVISE, OF_THE_LAST = 2, 5
FAILURES_TO_RETIRE, OF_THE_LAST_EVER = 6, 8
TRIAL_USES = 3
REST_DAYS = 30
USES_KEPT = 200


class Moment(NamedTuple):
    """`day` counts only the days on which Raven was used."""

    time: datetime
    day: int


class Revision(BaseModel):
    number: int
    parent: int | None = None
    by: Author = "forge"
    at: AwareDatetime
    cases: list[str] = []
    held: Hold | None = None
    fate: Literal["waiting", "accepted", "rejected", "rolled_back"] = "accepted"
    text: str = Field("", exclude=True)


class Use(Judged):
    """`term` counts activations. A failure is `answered` once a revision was tried for it."""

    revision: int
    term: int
    answered: bool = False


class Change(BaseModel):
    at: AwareDatetime
    action: Action
    by: Author
    revision: int | None = None
    why: Why = ""


class Record(Stored):
    """`current` is the revision that should be in the skills folder, and `published` what is.

    `day` is that of its last use or change. Uses before the term `pardoned` cannot retire it.
    """

    name: str
    current: int | None = None
    published: int | None = None
    term: int = 0
    pardoned: int = 0
    day: int = 0
    due: Why = ""
    revisions: list[Revision] = Field(default_factory=list)
    changes: list[Change] = Field(default_factory=list)
    uses: list[Use] = Field(default_factory=list)

    @property
    def state(self) -> Literal["active", "waiting", "retired"]:
        return "active" if self.current else "waiting" if self.waiting else "retired"

    @property
    def waiting(self) -> Revision | None:
        return next((each for each in self.revisions if each.fate == "waiting"), None)

    @property
    def is_edited(self) -> bool:
        return any(each.by == "user" for each in self.revisions)

    def revision(self, number: int) -> Revision:
        if not 1 <= number <= len(self.revisions):
            raise ConfigError(tr("{name} has no revision {number}.", name=self.name, number=number))
        return self.revisions[number - 1]

    def score(self, number: int) -> tuple[int, int]:
        """How often that revision passed, and how often it failed."""
        outcomes = [use.outcome for use in self.uses if use.revision == number]
        return outcomes.count("pass"), outcomes.count("fail")

    def bars_a_draft(self, day: int) -> bool:
        """What the user retired stays so. What the forge retired rests for a while."""
        by_user = any(each.by == "user" for each in self.changes[-1:]) or self.is_edited
        return self.state != "retired" or by_user or day - self.day < REST_DAYS

    def to_answer(self) -> list[Use]:
        """The failures that call for a revision now, if there are enough."""
        if not self.current or self.waiting:
            return []
        recent = self._recent()
        failed = [u for u in recent[-OF_THE_LAST:] if u.outcome == "fail" and not u.answered]
        on_trial = self._rival() and len(recent) < TRIAL_USES
        return failed if len(failed) >= FAILURES_TO_REVISE and not on_trial else []

    def use(self, turn: Judged, read: str, now: Moment) -> None:
        """`read` is the digest of the text that the turn got."""
        if not self.current:
            return
        self.day = now.day
        if self.due == "unused":
            self.due = ""
        texts = [self.revision(self.current), *reversed(self.revisions)]
        number = next((each.number for each in texts if digest(each.text) == read), None)
        if number and turn.verdicts and all(use.turn != turn.turn for use in self.uses):
            term = self.term if number == self.current else self.term - 1
            use = Use(turn=turn.turn, verdicts=dict(turn.verdicts), revision=number, term=term)
            self.uses = [*self.uses, use][-USES_KEPT:]

    def judge(self, verdict: Verdict) -> None:
        for use in self.uses:
            if use.turn == verdict.turn:
                use.verdicts[verdict.witness] = verdict.outcome

    def review(self, now: Moment, idle_days: int) -> None:
        """Rolls back or retires, as the evidence demands."""
        if not self.current:
            return
        if (rival := self._rival()) and self._is_worse_than(rival):
            self.roll_back(rival, now, "forge")
        elif self._keeps_failing():
            self._wear_out("failing", now)
        elif now.day - self.day > idle_days:
            self._wear_out("unused", now)

    def propose(self, text: str, cases: list[str], held: Hold | None, now: Moment) -> bool:
        """Takes a model's draft or revision, unless it has been here before."""
        known = {_gist(each.text) for each in self.revisions}
        if self.waiting or (_gist(text) in known if self.current else self._has_failed(text)):
            return False
        held = held or ("edited" if self.is_edited else None)
        new = self._add(text, "forge", now)
        new.cases, new.held = cases, held
        if held:
            new.fate = "waiting"
            self._log("held", "forge", now, new.number, held)
        else:
            self._log("revised" if self.current else "drafted", "forge", now, new.number)
            self._activate(new.number, now, pardon=not self.current)
        return True

    def take_edit(self, text: str, now: Moment) -> None:
        self._drop_waiting()
        new = self._add(text, "user", now)
        self._log("edited", "user", now, new.number)
        self._activate(new.number, now, pardon=True)

    def approvable(self) -> Revision:
        """The revision that waits, or else the last one in use of a retired skill."""
        if self.waiting:
            return self.waiting
        if self.current:
            raise ConfigError(tr("{name} is active, and no revision of it waits.", name=self.name))
        accepted = [each for each in self.revisions if each.fate == "accepted"]
        return (accepted or self.revisions)[-1]

    def approve(self, now: Moment) -> None:
        chosen = self.approvable()
        self._log("approved", "user", now, chosen.number)
        self._activate(chosen.number, now, pardon=True)

    def reject(self, now: Moment) -> None:
        if not (self.waiting or self.due):
            raise ConfigError(tr("Nothing waits for {name}.", name=self.name))
        self._log("rejected", "user", now, self.waiting.number if self.waiting else None)
        self._drop_waiting()
        if self.current:
            self._activate(self.current, now, pardon=True)

    def roll_back(self, number: int | None, now: Moment, by: Author = "user") -> None:
        if not self.current:
            raise ConfigError(tr("{name} is not active. Approve it first.", name=self.name))
        left = self.revision(self.current)
        number = left.parent if number is None else number
        if number is None or number == self.current:
            raise ConfigError(tr("{name} has no other revision to go back to.", name=self.name))
        if self.revision(number).fate in ("waiting", "rejected"):
            raise ConfigError(tr("Revision {number} was never active.", number=number))
        self._drop_waiting()
        left.fate = "rolled_back"
        self._log("rolled_back", by, now, number, "worse" if by == "forge" else "")
        self._activate(number, now, pardon=by == "user")

    def retire(self, now: Moment, by: Author = "user", why: Why = "") -> None:
        self._drop_waiting()
        self._log("retired", by, now, self.current, why)
        self.current, self.due, self.day = None, "", now.day

    def _wear_out(self, why: Why, now: Moment) -> None:
        if not self.is_edited:
            self.retire(now, "forge", why)
        elif not self.due:
            self.due = why
            self._log("due", "forge", now, self.current, why)

    def _recent(self) -> list[Use]:
        return [use for use in self.uses if use.term == self.term and use.outcome != "infra"]

    def _rival(self) -> int | None:
        """The parent that the current revision must match, unless the user went back to this."""
        if not self.current or self.is_edited:
            return None
        moves = (each for each in reversed(self.changes) if each.revision == self.current)
        last = next(moves, None)
        is_chosen = last and (last.action, last.by) == ("rolled_back", "user")
        return None if is_chosen else self.revision(self.current).parent

    def _is_worse_than(self, parent: int) -> bool:
        recent, (passed, failed) = self._recent(), self.score(parent)
        failures = sum(use.outcome == "fail" for use in recent)
        enough = len(recent) >= TRIAL_USES and failures >= FAILURES_TO_REVISE
        return enough and failures * (passed + failed) > failed * len(recent)

    def _keeps_failing(self) -> bool:
        outcomes = [
            use.outcome
            for use in self.uses
            if use.term >= self.pardoned and use.outcome != "infra"
            if self.revision(use.revision).fate == "accepted"
        ]
        own = [use.outcome for use in self._recent()[-FAILURES_TO_REVISE:]]
        often = outcomes[-OF_THE_LAST_EVER:].count("fail") >= FAILURES_TO_RETIRE
        return often and own == ["fail"] * FAILURES_TO_REVISE

    def _has_failed(self, text: str) -> bool:
        bad = (each for each in self.revisions if each.fate in ("rolled_back", "rejected"))
        return _gist(text) in {_gist(each.text) for each in bad}

    def _add(self, text: str, by: Author, now: Moment) -> Revision:
        number = len(self.revisions) + 1
        new = Revision(number=number, parent=self.current, by=by, at=now.time, text=text)
        self.revisions.append(new)
        return new

    def _activate(self, number: int, now: Moment, *, pardon: bool) -> None:
        self.revision(number).fate = "accepted"
        self.current, self.term, self.day, self.due = number, self.term + 1, now.day, ""
        if pardon:
            self.pardoned = self.term

    def _drop_waiting(self) -> None:
        if waiting := self.waiting:
            waiting.fate = "rejected"

    def _log(
        self, action: Action, by: Author, now: Moment, number: int | None, why: Why = ""
    ) -> None:
        self.changes.append(Change(at=now.time, action=action, by=by, revision=number, why=why))


def _gist(text: str) -> str:
    """The steps, whatever their spacing and case, without the front matter."""
    return "".join(text.split("\n---\n", 1)[-1].casefold().split())
