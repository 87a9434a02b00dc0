"""The upkeep job: scores what has come in, then revises or drafts one skill."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TypeVar

from raven_kernel import SESSIONS, Raven, Remark, Turn, in_thread
from raven_search import EMBEDDER, Index, rank
from raven_skill_forge.clusters import Clusters
from raven_skill_forge.detecting import NAME, REQUEST_WIDTH
from raven_skill_forge.drafting import Draft, ask_for_draft
from raven_skill_forge.evidence import Case, digest
from raven_skill_forge.privacy import excerpt, repeats_particulars
from raven_skill_forge.record import Hold, Moment, Record
from raven_skill_forge.scoring import Scoring, ledger_of, size_of
from raven_skill_forge.settings import Settings
from raven_skill_forge.shelf import Shelf
from raven_skill_forge.store import State, Store
from raven_skills import SKILLS, render_skill

T = TypeVar("T")

# Time for a correction or a verdict to arrive, before a case is believed.
SETTLING = timedelta(minutes=10)
CASES_KEPT, CASES_OVER = 1000, 100


class Forge:
    def __init__(self, raven: Raven, settings: Settings) -> None:
        self._raven, self._settings, self._store = raven, settings, Store(raven.home)
        self._index = Index(raven.home / "cache" / NAME / "cases.db", raven.find(EMBEDDER))
        self._clusters = Clusters(self._store, self._index)

    async def close(self) -> None:
        await self._index.close()

    async def forget(self, session: str) -> None:
        if self._store.folder.exists():
            await self._clusters.drop(await in_thread(self._store.forget, session))

    async def work(self, turn: Turn) -> bool:
        if not self._store.folder.exists():
            return False
        state, now = self._store.state(), self._raven.clock.now()
        is_new = self._store.inbox() or size_of(ledger_of(self._raven.home)) != state.verdicts_read
        if is_new and await self._change(self._score):
            return True
        state = self._store.state() if is_new else state
        is_full = is_new and len(self._store.case_keys()) > CASES_KEPT + CASES_OVER
        if is_full or state.tidied_on != state.days_in_use:
            await self._tidy()
        if (state.calls if state.calls_on == now.date() else 0) >= self._settings.calls_per_day:
            return False
        if state.failing:
            await self._revise(state.failing[0], turn)
        elif key := next((k for k, at in state.settling.items() if at + SETTLING <= now), None):
            await self._draft(key, turn)
            await self._change(lambda state, shelf: state.settling.pop(key, None))
        else:
            return False
        return True

    async def count_call(self) -> None:
        """Before the call, so that one that fails or is killed counts too."""

        def count(state: State, shelf: Shelf) -> None:
            today = shelf.now.time.date()
            state.calls, state.calls_on = (state.calls if state.calls_on == today else 0) + 1, today

        await self._change(count)

    async def _change(self, edit: Callable[[State, Shelf], T]) -> T:
        """Under the lock, and in a thread, which a cancelled job leaves running until exit."""
        now = self._raven.clock.now()

        def locked() -> T:
            with self._store.locked():
                before = (state := self._store.state()).model_copy(deep=True)
                result = edit(state, Shelf(self._store, Moment(now, state.days_in_use)))
                if state != before:
                    self._store.save_state(state)
                return result

        return await in_thread(locked)

    def _score(self, state: State, shelf: Shelf) -> bool:
        def mask(text: str) -> str:
            return excerpt(text, REQUEST_WIDTH, self._raven, self._raven.workspace)

        return Scoring(self._store, shelf, state, self._settings.idle_days, mask).run()

    async def _tidy(self) -> None:
        """Drops the oldest cases, and those of sessions deleted while this plugin was off."""
        known = set(await in_thread(self._store.case_keys))
        plugin, sessions = self._raven.plugins.get("sessions"), None
        if known and plugin and plugin.state == "on":
            sessions = {each.name for each in await self._raven.service(SESSIONS).list()}

        def drop(state: State, shelf: Shelf) -> list[str]:
            cases = self._store.cases()[-CASES_KEPT:]
            kept = {each.key for each in cases if sessions is None or each.session in sessions}
            state.settling = {key: at for key, at in state.settling.items() if key in kept}
            state.tidied_on = state.days_in_use
            return self._store.keep_cases(kept)

        await self._clusters.drop(await self._change(drop))

    async def _draft(self, key: str, turn: Turn) -> None:
        if not (case := self._store.case(key)) or case.outcome != "pass" or case.led_to:
            return
        kin = await self._clusters.around(case)
        settled = self._raven.clock.now() - SETTLING
        cases = [each for each in kin if not each.led_to and each.at <= settled]
        if any(each.at > case.at for each in cases):
            return  # the newest of a kind speaks for it
        if len(clean := [each for each in cases if not each.untrusted]) >= self._settings.min_cases:
            cases = clean
        if len(cases) < self._settings.min_cases:
            return
        skills = await self._raven.service(SKILLS).all(case.workspace)
        barring = await self._change(
            lambda state, shelf: [e for e in shelf.records() if e.bars_a_draft(state.days_in_use)]
        )
        offered = {each.name: f"{each.name} {each.description}" for each in skills}
        offered |= {each.name: _summary(each) for each in barring}
        if {each.led_to for each in kin} & offered.keys() or _are_covered(cases, offered):
            return
        draft = await ask_for_draft(turn, self._settings.model, cases)

        def commit(state: State, shelf: Shelf) -> bool:
            if not draft or not all(self._store.case(each.key) for each in cases):
                return False
            is_made = False
            if draft.name not in offered and not shelf.is_taken(draft.name):
                with shelf.open(draft.name, create=True) as record:
                    if not (record.revisions and record.bars_a_draft(state.days_in_use)):
                        is_made = self._propose(record, draft, cases, shelf.now)
            for each in filter(None, (self._store.case(each.key) for each in cases)):
                self._store.save_case(each.model_copy(update={"led_to": draft.name}))
            return is_made

        if not await self._change(commit):
            await turn.emit(Remark(NAME, "The model's draft was not a valid, new skill."))

    async def _revise(self, name: str, turn: Turn) -> None:
        records = await self._change(lambda state, shelf: shelf.records())
        before = next((each for each in records if each.name == name), Record(name=name))
        failures = [use.turn for use in reversed(before.to_answer())]
        cases = [case for each in failures if (case := self._store.case(digest(each)))]
        draft = None
        if cases and before.current:
            worse = [each.text for each in before.revisions if each.fate == "rolled_back"]
            guide = before.revision(before.current).text
            draft = await ask_for_draft(
                turn, self._settings.model, cases, guide, "".join(worse[-1:])
            )

        def commit(state: State, shelf: Shelf) -> bool:
            state.failing = [each for each in state.failing if each != name]
            if not failures:
                return True
            with shelf.open(name) as record:
                for use in record.uses:
                    use.answered |= use.turn in failures
                # The user may have changed the skill, or deleted a session, meanwhile.
                if (record.current, record.term) != (before.current, before.term):
                    return True
                if not draft or not all(self._store.case(each.key) for each in cases):
                    return False
                return self._propose(record, draft, cases, shelf.now)

        if not await self._change(commit):
            await turn.emit(Remark(NAME, f"No valid, new revision of {name} was made."))

    def _propose(self, record: Record, draft: Draft, cases: Sequence[Case], now: Moment) -> bool:
        known = record.revision(record.current).text if record.current else ""
        words = f"{record.name}\n{draft.description}\n{draft.steps}"
        holds: dict[Hold, bool] = {
            "untrusted": any(each.untrusted for each in cases),
            "personal": repeats_particulars(words, cases, known),
            "always_ask": self._settings.always_ask,
        }
        held = next((why for why, applies in holds.items() if applies), None)
        text = render_skill(record.name, draft.description, draft.steps, {"author": NAME})
        return record.propose(text, [each.turn for each in cases], held, now)


def _summary(record: Record) -> str:
    """The name and description, from the front matter."""
    return record.revisions[-1].text.partition("\n---\n")[0].partition("\nmetadata:")[0]


def _are_covered(cases: Sequence[Case], skills: dict[str, str]) -> bool:
    """Whether one skill matches most of the requests."""
    matches = [name for case in cases for name, _ in rank(case.request, skills, 3, strict=True)]
    return any(2 * matches.count(name) > len(cases) for name in matches)
