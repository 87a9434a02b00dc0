"""The arithmetic of one cut: what must stay, what may, and how much room each has."""

import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from raven_curator.history import History, anchor, is_request
from raven_curator.plan import Plan, State, preface
from raven_curator.relevance import relevance_of
from raven_curator.settings import Settings
from raven_curator.shortening import LEAST_TOKENS, share_out, shortened
from raven_kernel import Message

# A session that was long before the curator came must not hold its first cut up.
MOST_WEIGHED = 5000


def newest(start: int, stop: int) -> range:
    return range(start, stop)[-MOST_WEIGHED:]


@dataclass(frozen=True)
class Budget:
    """In tokens. `room` is the kernel's own figure, so it never has to cut after the curator."""

    room: int
    threshold: int
    target: int

    @classmethod
    def of(cls, room: int, settings: Settings, at_most: int = sys.maxsize) -> "Budget":
        whole = min(room, settings.budget_tokens, at_most)
        return cls(room, int(whole * settings.threshold), int(whole * settings.cut_to))

    @property
    def leeway(self) -> int:
        return (self.threshold - self.target) // 2

    @property
    def for_state(self) -> int:
        return max(self.threshold // 8, min(self.room // 10, 500))

    def next_cut(self, plan: Plan) -> int:
        """A view that could not be made small is left to grow a while, or each step would cut."""
        return min(self.room, max(self.threshold, plan.tokens + self.leeway))


class Cut:
    def __init__(
        self, messages: Sequence[Message], before: Plan, budget: Budget, settings: Settings
    ) -> None:
        self.messages, self.before, self.budget = messages, before, budget
        self.history = history = History(messages)
        self._settings = settings
        current = history.turn(len(messages) - 1)
        self.requests = {index for index in current if is_request(messages[index])}
        self.state = before.state

    @cached_property
    def in_view(self) -> list[range]:
        before = self.before
        return self.history.steps([*before.kept, *newest(before.through, len(self.messages))])

    @cached_property
    def relevance(self) -> dict[int, float]:
        return relevance_of(self.messages, self.in_view, self.before, self._settings)

    @property
    def is_in_vain(self) -> bool:
        """The request alone is too large, and a cut would only cost later turns their history."""
        return self.size(dict.fromkeys(self.requests, 0)) > self.budget.room

    def size(self, kept: dict[int, int]) -> int:
        return preface(self.state).tokens + self._weight(kept)

    def essentials(self) -> dict[int, int]:
        """What stays in any plan. Only a tiny window gives up some of the newest steps."""
        for count in range(self._settings.keep_steps, 0, -1):
            if self.size(kept := self._essentials(count)) <= self.budget.room:
                break
        return kept

    def spare(self, essentials: dict[int, int]) -> int:
        """The tokens for other steps. There are some even if the essentials fill the target."""
        budget, taken = self.budget, self.size(essentials)
        return max(min(max(budget.target - taken, budget.leeway // 4), budget.room - taken), 0)

    def with_steps(self, kept: dict[int, int], ids: Iterable[int]) -> dict[int, int]:
        """No single message may take much of what a cut leaves."""
        most = max(self.budget.target // 4, 1)
        added = set().union(*map(self.history.framed, ids))
        return {i: most if self.messages[i].tokens > most else 0 for i in added} | kept

    def by_relevance(self, without: Collection[int] = ()) -> dict[int, int]:
        """The deterministic plan: the most relevant steps, as far as the target allows."""
        kept = self.essentials()
        left = self.spare(kept)
        for start in sorted(self.relevance, key=lambda s: (self.relevance[s], s), reverse=True):
            if left and start not in kept and start not in without:
                more = {i: n for i, n in self.with_steps({}, [start]).items() if i not in kept}
                if (weight := self._weight(more)) <= left and more.keys().isdisjoint(without):
                    kept, left = kept | more, left - weight
        return kept

    def plan(self, kept: dict[int, int], **record: int) -> Plan:
        through = len(self.messages)
        fields = {
            "through": through,
            "anchor": anchor(self.messages, through),
            "kept": dict(sorted(kept.items())),
            "relevance": {start: score for start, score in self.relevance.items() if start in kept},
            "tokens": self.size(kept),
            "state": self.state,
        }
        return self.before.model_copy(update=fields | record)

    def accepts(self, state: State) -> bool:
        return preface(state).tokens - preface(State()).tokens <= self.budget.for_state

    def _essentials(self, steps: int) -> dict[int, int]:
        history, budget, messages = self.history, self.budget, self.messages
        kept = dict.fromkeys(self.requests, 0)
        # The model has not read these yet, so they get all the room that there is.
        unread = set(history.step(len(messages) - 1)) - self.requests
        unread = set() if messages[-1].role == "assistant" else unread
        recent = set().union(*map(history.framed, history.last_steps(steps)))
        first = history.first_turns(self._settings.protect_first)
        protected = set().union(*(history.framed(turn.start) for turn in first))
        recent -= self.requests | unread
        protected -= self.requests | unread | recent

        taken, free = self.size(kept), budget.room - self.size(kept)
        wanted = taken + sum(messages[index].tokens for index in unread)
        older = max(budget.target + budget.leeway - wanted, min(budget.target, free // 2))
        kept |= share_out(messages, protected, min(older, budget.target) // 3)
        kept |= share_out(messages, recent, older - (self.size(kept) - taken))
        # The vendor wants the signed thought back with the results that it led to.
        signed = {index: 0 for index in unread if messages[index].opaque}
        if self.size(kept | signed) + LEAST_TOKENS * len(unread) <= budget.room:
            kept |= signed
        return kept | share_out(messages, unread - kept.keys(), budget.room - self.size(kept))

    def _weight(self, kept: dict[int, int]) -> int:
        return sum(shortened(self.messages[i], i, most).tokens for i, most in kept.items())
