"""A skill's record keeps its rules under any order of events."""

from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from random import Random

from raven_kernel import ConfigError
from raven_skill_forge.evidence import Judged, Verdict, digest
from raven_skill_forge.record import Moment, Record

IDLE_DAYS = 5
EVENTS = {"use": 24, "verdict": 6, "days": 2, "propose": 6, "user": 2}


def happen(record, event, now, dice):
    outcome = dice.choice(["pass", "fail", "fail", "infra"])
    if event == "use" and record.current:
        turn = Judged(turn=str(dice.randrange(300)), verdicts={"turn": outcome})
        record.use(turn, digest(record.revision(record.current).text), now)
    elif event == "verdict" and record.uses:
        witness = dice.choice(["user", "judge", "correction"])
        record.judge(Verdict(turn=dice.choice(record.uses).turn, witness=witness, outcome=outcome))
    elif event == "propose" and (record.to_answer() or not record.current):
        record.propose(f"text {dice.randrange(8)}", [], dice.choice([None, "untrusted"]), now)
    elif event == "user" and record.revisions:
        deeds = [record.approve] * 4 + [record.reject, record.retire]
        deeds += [lambda now: record.roll_back(dice.choice([None, 1, 2, 9]), now)]
        deeds += [lambda now: record.take_edit("mine", now)] * bool(record.current)
        with suppress(ConfigError):
            dice.choice(deeds)(now)


def test_any_order_of_events():
    seen = Counter()
    for seed in range(150):
        dice, record, day = Random(seed), Record(name="x"), 0
        for event in dice.choices(list(EVENTS), list(EVENTS.values()), k=100):
            day += dice.randrange(8) if event == "days" else 0
            now = Moment(datetime(2030, 1, 1, tzinfo=UTC), day)
            texts, logged = [each.text for each in record.revisions], len(record.changes)
            current, was_edited = record.current, record.is_edited
            happen(record, event, now, dice)
            reviewed = record.current
            record.review(now, IDLE_DAYS)

            assert [each.text for each in record.revisions[: len(texts)]] == texts
            assert sum(each.fate == "waiting" for each in record.revisions) <= 1
            assert len({use.turn for use in record.uses}) == len(record.uses)
            assert record.current == current or record.changes[logged:]
            if was_edited and event != "user":
                assert record.current == current
            if record.current:
                active = record.revision(record.current)
                approved = {each.revision for each in record.changes if each.action == "approved"}
                assert active.fate == "accepted" and (not active.held or active.number in approved)
                assert record.is_edited or day - record.day <= IDLE_DAYS
            for change in record.changes[logged:]:
                seen[change.why if change.by == "forge" and change.why else change.action] += 1
                if change.why == "worse":
                    assert change.revision == record.revision(reviewed).parent
                    assert sum(record.score(reviewed)) >= 3 and record.score(reviewed)[1] >= 2
                if change.why == "failing":
                    assert sum(use.outcome == "fail" for use in record.uses) >= 6
                if change.action == "revised":
                    assert record.revision(change.revision).text not in texts
            settled = len(record.changes)
            record.review(now, IDLE_DAYS)
            assert len(record.changes) == settled
    assert {"revised", "worse", "failing", "unused", "untrusted", "edited"} <= seen.keys()
