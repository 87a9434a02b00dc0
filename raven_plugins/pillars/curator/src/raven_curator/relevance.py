"""How much a step still matters. It fades with each later step, and rises when one recalls it."""

from collections import defaultdict
from collections.abc import Sequence

from raven_curator.history import said
from raven_curator.plan import Plan
from raven_curator.settings import Settings
from raven_kernel import Message, shorten
from raven_search import terms

OF_SPEECH, OF_CALLS = 1.0, 0.7
CHARACTERS_READ = 2000
# A word that more steps than this have is the topic's, and points at none of them.
RARE_IN = 4
WORDS_OF_A_REFERENCE = 2


def relevance_of(
    messages: Sequence[Message], steps: Sequence[range], plan: Plan, settings: Settings
) -> dict[int, float]:
    """The plan's scores, brought up to date by the steps that came after it."""
    holders: defaultdict[str, list[int]] = defaultdict(list)
    for step in steps:
        for word in set().union(*(_words(messages[index]) for index in step)):
            holders[word].append(step.start)

    # Each score with the moment when it was set, so that fading costs nothing until it is read.
    scores = {s.start: (plan.relevance.get(s.start, 0), 0) for s in steps if s.start < plan.through}
    now = 0

    def faded(start: int) -> float:
        score, when = scores[start]
        return float(score * settings.relevance_decay ** (now - when))

    for step in (each for each in steps if each.start >= plan.through):
        now += 1
        # Only what is said refers to something: a result names whatever it happens to hold.
        shared: defaultdict[int, int] = defaultdict(int)
        for word in _words(messages[step.start]):
            for start in holders[word] if len(holders[word]) <= RARE_IN else ():
                shared[start] += start < step.start
        for start, count in shared.items():
            if count:
                boost = settings.reference_boost * min(1, count / WORDS_OF_A_REFERENCE)
                scores[start] = min(1, faded(start) + boost), now
        scores[step.start] = OF_CALLS if messages[step.start].calls else OF_SPEECH, now
    return {start: round(faded(start), 4) for start in scores}


def _words(message: Message) -> set[str]:
    return set(terms(shorten(said(message), CHARACTERS_READ)))
