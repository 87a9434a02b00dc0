"""Takes in what turns, people and the judge have said, and lets each skill's record act on it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel

from raven_skill_forge.evidence import Judged, Outcome, Sighting, Verdict, digest
from raven_skill_forge.record import Moment, Record
from raven_skill_forge.shelf import Shelf
from raven_skill_forge.store import Damaged, State, Store, read

BATCH, BATCH_BYTES, EARLY_KEPT = 50, 100_000, 50


class LedgerLine(BaseModel):
    attempt_id: str
    verdict: Outcome
    why: str = ""
    model_labelled: bool = False


def ledger_of(home: Path) -> Path:
    return home / "trajectories" / "verdicts.jsonl"


def size_of(file: Path) -> int:
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return 0


class Scoring:
    """One batch, under the lock. After a crash it is done again, and counts nothing twice."""

    def __init__(
        self, store: Store, shelf: Shelf, state: State, idle_days: int, mask: Callable[[str], str]
    ) -> None:
        self._store, self._shelf, self._state = store, shelf, state
        self._idle_days, self._mask = idle_days, mask
        self._names = set(shelf.names())
        self._touched: set[str] = set()

    def run(self) -> bool:
        """Says whether more is waiting."""
        state, inbox, day = self._state, self._store.inbox(), self._state.days_in_use
        for file in inbox[:BATCH]:
            with suppress(Damaged):
                if sighting := read(file, Sighting):
                    self._take(sighting)
        more = len(inbox) > BATCH or self._take_verdicts()
        # Judged only on all that is known: a later use or verdict may save a skill.
        if not more:
            is_all = state.days_in_use != state.tidied_on or day != state.days_in_use
            self._review(self._names if is_all else self._touched | set(state.failing))
        else:
            state.failing = sorted({*state.failing, *self._touched})
        self._store.save_state(state)
        for file in inbox[:BATCH]:
            file.unlink(missing_ok=True)
        return more

    def _take(self, seen: Sighting) -> None:
        state, today = self._state, self._now.time.date()
        if state.last_day and state.last_day > today:
            state.last_day = today  # a clock that was once ahead must not stop the days
        if seen.is_asked and (not state.last_day or seen.at.date() > state.last_day):
            state.last_day, state.days_in_use = seen.at.date(), state.days_in_use + 1
        if case := seen.case:
            if not self._store.case(case.key) and (not seen.reads or self._names & {*seen.reads}):
                self._store.save_case(case)
            if not seen.reads:
                state.settling[case.key] = case.at
        for name in self._names & {*seen.reads, *seen.standing}:
            with suppress(Damaged), self._open(name) as record:
                record.use(case or Judged(turn=seen.turn), seen.reads.get(name, ""), self._now)
        for verdict in (*(each for each in state.early if each.turn == seen.turn), seen.correction):
            if verdict:
                self._judge(verdict)

    def _take_verdicts(self) -> bool:
        state, ledger = self._state, ledger_of(self._store.home)
        if (size := size_of(ledger)) < state.verdicts_read:
            state.verdicts_read = 0
        if size == state.verdicts_read:
            return False
        with ledger.open("rb") as file:
            file.seek(state.verdicts_read)
            lines = [each for each in file.readlines(BATCH_BYTES) if each.endswith(b"\n")]
        for line in lines:
            state.verdicts_read += len(line)
            try:
                said = LedgerLine.model_validate_json(line.removeprefix(b"\xef\xbb\xbf"))
            except ValueError:
                continue
            verdict = Verdict(
                turn=said.attempt_id,
                witness="judge" if said.model_labelled else "user",
                outcome=said.verdict,
            )
            if not self._judge(verdict.model_copy(update={"why": self._mask(said.why)})):
                state.early = [*state.early, verdict][-EARLY_KEPT:]
        return bool(lines) and state.verdicts_read < size

    def _judge(self, verdict: Verdict) -> bool:
        """False if the turn is no case."""
        if not (case := self._store.case(digest(verdict.turn))):
            return False
        case.verdicts[verdict.witness] = verdict.outcome
        case.complaints.pop(verdict.witness, None)
        if verdict.outcome == "fail" and verdict.why:
            case.complaints[verdict.witness] = verdict.why
        case.untrusted |= verdict.untrusted
        self._store.save_case(case)
        for name in self._names & {*case.used}:
            with suppress(Damaged), self._open(name) as record:
                record.judge(verdict)
        return True

    def _review(self, names: set[str]) -> None:
        failing = []
        for name in sorted(names & self._names):
            with suppress(Damaged), self._open(name) as record:
                record.review(self._now, self._idle_days)
                if record.to_answer():
                    failing.append(name)
        self._state.failing = failing

    @property
    def _now(self) -> Moment:
        return self._shelf.now._replace(day=self._state.days_in_use)

    @contextmanager
    def _open(self, name: str) -> Iterator[Record]:
        self._touched.add(name)
        self._shelf.now = self._now
        with self._shelf.open(name) as record:
            yield record
