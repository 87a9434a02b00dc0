"""Attempts in short, newest first. Only as many files are read as it takes to know the order."""

import heapq
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count

from raven_kernel import Usage, tr
from raven_tracing import Incomplete, Trace
from raven_trajectory.attempts import Attempt, Attempts, NoAttempt
from raven_trajectory.bundle import BadBundle
from raven_trajectory.ledger import Verdict, standing

REQUEST_CHARACTERS = 200


@dataclass
class Row:
    """`status` is that of its last turn, and so is a merged attempt's `start`."""

    id: str
    start: datetime
    session: str
    status: str
    turns: int
    steps: int
    tokens: int
    request: str
    verdict: Verdict | None
    pinned: bool
    saved: bool

    @property
    def when(self) -> str:
        return f"{self.start.astimezone():%Y-%m-%d %H:%M}"

    @property
    def kept(self) -> str:
        return ",".join([tr("pinned")] * self.pinned + [tr("saved")] * self.saved)

    def mentions(self, words: str) -> bool:
        label = self.verdict.label if self.verdict else ""
        text = " ".join([self.id, self.session, self.status, self.request, label, self.kept])
        return all(word in text.casefold() for word in words.casefold().split())


def rows(attempts: Attempts) -> Iterator[Row]:
    pinned = set(attempts.folder.pinned())
    return (row_of(attempts, each, pinned) for each in newest_first(attempts))


def row_of(attempts: Attempts, attempt: Attempt, pinned: set[str]) -> Row:
    traces, request = attempt.traces, ""
    with suppress(Incomplete):
        request = traces[0].payloads.request(traces[0].turn.request).text
    steps = [step for trace in traces for step in trace.steps]
    usage = sum((step.usage for step in steps), Usage())
    return Row(
        id=attempt.id,
        start=traces[-1 if attempt.id in attempts.merges else 0].turn.start,
        session=traces[0].turn.session,
        status=ending(traces[-1]),
        turns=len(traces),
        steps=len(steps),
        tokens=usage.input_tokens + usage.output_tokens,
        request=" ".join(request[:REQUEST_CHARACTERS].split()),
        verdict=standing(attempts.verdicts(attempt), attempt.id),
        pinned=any(each.file and each.id in pinned for each in traces),
        saved=attempt.id in attempts.saved,
    )


def ending(trace: Trace) -> str:
    return trace.end.status if trace.end else "unfinished"


def newest_first(attempts: Attempts) -> Iterator[Attempt]:
    """A turn that another started belongs to that one's attempt."""
    traced = ((each[0].turn.start, each[0].id, each) for each in _turns(attempts))
    saved: list[tuple[datetime, str, list[Trace]]] = sorted(
        ((each.time_range[0], name, []) for name, each in attempts.saved.items()), reverse=True
    )
    seen = set()
    for _, name, traces in heapq.merge(traced, saved, key=lambda each: each[0], reverse=True):
        if (whole := attempts.whole_of(name)) not in seen:
            seen.add(whole)
            with suppress(BadBundle, NoAttempt):
                yield attempts.get(whole, traces if whole == name else None)


def _turns(attempts: Attempts) -> Iterator[list[Trace]]:
    """The traces of each id in a file. None in a file began after that was last written."""
    waiting: list[tuple[float, int, list[Trace]]] = []
    order = count()
    for file in attempts.files:
        with suppress(FileNotFoundError):
            # A file's clock is coarser than a turn's.
            written = file.stat().st_mtime + 0.05
            while waiting and -waiting[0][0] > written:
                yield heapq.heappop(waiting)[2]
        turns: dict[str, list[Trace]] = {}
        for trace in attempts.folder.search([file]):
            if not trace.turn.parent:
                turns.setdefault(trace.id, []).insert(0, trace)
        for traces in turns.values():
            heapq.heappush(waiting, (-traces[0].turn.start.timestamp(), next(order), traces))
    while waiting:
        yield heapq.heappop(waiting)[2]
