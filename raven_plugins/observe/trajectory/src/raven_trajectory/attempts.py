"""The attempts of a home: its traces, grouped as they were merged, and what is saved of them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pydantic_core import to_json

from raven_kernel import ConfigError, tr
from raven_tracing import Folder, Payloads, Trace, traces_of
from raven_trajectory.bundle import BadBundle, Bundle, Manifest
from raven_trajectory.ledger import Ledger, Merge, Verdict, state_folder, valid, verdicts_of
from raven_trajectory.shelf import Shelf, digest

SHORTEST_PREFIX = 4
CHILDREN = "children.json"
IMPORTED = "imported.json"


class NoAttempt(ConfigError):
    pass


@dataclass
class Attempt:
    """`copies` are the saved bundles that have it, or a part. `session` is set for a whole one."""

    id: str
    traces: list[Trace]
    copies: list[Bundle] = field(default_factory=list)
    session: str | None = None
    missing_turns: int = 0

    @property
    def imported(self) -> bool:
        return any(IMPORTED in each.others for each in self.copies)


class Attempts:
    """Each file of state is read once, so make another to see a change."""

    def __init__(self, home: Path) -> None:
        self.home, self.folder, self.shelf = home, Folder(home), Shelf(home)
        self.merge_ledger = Ledger(state_folder(home) / "merges.jsonl", Merge)
        self.verdict_ledger = verdicts_of(home)
        self.skipped = self.folder.skipped
        """Why a whole file or bundle was passed over."""

    @cached_property
    def files(self) -> list[Path]:
        return self.folder.files()

    @cached_property
    def saved(self) -> dict[str, Manifest]:
        return self.shelf.manifests()

    @cached_property
    def merges(self) -> dict[str, Merge]:
        newest = {each.attempt_id: each for each in self.merge_ledger.read()}
        return {name: each for name, each in newest.items() if each.parts}

    def whole_of(self, attempt_id: str) -> str:
        """The outermost attempt that it was merged into, or itself."""
        seen = set()
        while attempt_id in self._merged_into and attempt_id not in seen:
            seen.add(attempt_id)
            attempt_id = self._merged_into[attempt_id]
        return attempt_id

    def find(self, name: str) -> Attempt:
        """By an id, a session's name, or a start of an id that no other has."""
        if not (name and name.isprintable()):
            raise _no_attempt(name)
        if name in self.merges or name in self.saved:
            return self.get(name)
        traced: defaultdict[str, list[Trace]] = defaultdict(list)
        holding = b'"turn","trace":' + to_json(name)[:-1]
        for trace in self.folder.search(self.files, holding):
            if trace.id.startswith(name):
                traced[trace.id].insert(0, trace)
        if name in traced:
            return self.get(name, traced[name])
        if session := self._session(name):
            return session
        known = {*traced, *self.merges, *self.saved, *self._merged_into}
        long_enough = len(name) >= SHORTEST_PREFIX
        found = sorted(e for e in known if e == name or (long_enough and e.startswith(name)))
        if len(found) > 1:
            ids = ", ".join(found[:5])
            text = tr("Several attempts begin with {name!r}: {ids}.", name=name, ids=ids)
            raise ConfigError(text)
        if not found:
            raise _no_attempt(name, *list(self.skipped.values())[:1])
        return self.get(found[0], traced.get(found[0]))

    def get(self, attempt_id: str, traced: list[Trace] | None = None) -> Attempt:
        """By its whole id. What has been reclaimed is taken from the saved bundles."""
        copies, fault = [], None
        for name in {*self._family(attempt_id), self.whole_of(attempt_id)} & self.saved.keys():
            try:
                copies.append(self.shelf.load(name))
            except BadBundle as error:
                place = self.shelf.place(name)
                self.skipped[place] = str(fault := BadBundle(f"{place}: {error}"))
        own = [each for each in copies if each.manifest.attempt_id == attempt_id]
        if own and IMPORTED in own[0].others:
            # Its turns may have the ids of turns that ran here.
            sessions, traced, kept = {}, [], own[0].traces
        else:
            sessions = {e.id: e.turn.session for bundle in own for e in bundle.traces}
            if merge := self.merges.get(attempt_id):
                sessions |= merge.sessions
            elif whole := self.merges.get(self._merged_into.get(attempt_id, "")):
                sessions |= {k: v for k, v in whole.sessions.items() if k == attempt_id}
            wanted = {attempt_id, *sessions}
            kept = [e for bundle in copies for e in bundle.traces if e.id in wanted]
        traces = united(kept, traced or self._traced(sessions))
        missing = len(sessions.keys() - {each.id for each in traces})
        # With a fault, a save would replace what may be the only copy of those turns.
        if not traces or (missing and fault):
            text = tr("The traces of {id} have been reclaimed or deleted.", id=attempt_id)
            raise fault or NoAttempt(text)
        return Attempt(attempt_id, traces, copies, missing_turns=missing)

    def verdicts(self, attempt: Attempt) -> list[Verdict]:
        """On it and on its parts, oldest first."""
        names = {attempt.id}
        if not attempt.imported:
            names |= {*self._family(attempt.id), *(each.id for each in attempt.traces)}
        here = sorted(pair for name in names for pair in self._verdicts.get(name, ()))
        stored = valid(Verdict, (line for each in attempt.copies for line in each.verdicts))
        stored = [each for each in stored if attempt.imported or each.attempt_id in names]
        known = [each for _, each in here]
        return [*{e.model_dump_json(): e for e in stored if e not in known}.values(), *known]

    def children(self, attempt: Attempt) -> list[Trace]:
        """The turns that its turns started, and theirs."""
        kept = [trace for each in attempt.copies for trace in children_in(each)]
        days = [each.file.parent.name for each in attempt.traces if each.file]
        since = min(days, default=None)
        files = [e for e in self.files if e.parent.name >= since] if since else []
        traced = reversed(list(self.folder.search(files, b'"parent":"')))
        family, found = {each.id for each in attempt.traces}, []
        own = set(family)
        for trace in united(kept, traced):
            if trace.turn.parent in family and trace.id not in own:
                family.add(trace.id)
                found.append(trace)
        return found

    def damaged(self) -> dict[Path, int]:
        """By file, the lines that were left out of what has been read."""
        ledgers = self.merge_ledger, self.verdict_ledger
        return self.folder.damaged | {each.file: each.damaged for each in ledgers if each.damaged}

    @cached_property
    def _merged_into(self) -> dict[str, str]:
        return {part: name for name, each in self.merges.items() for part in each.parts}

    @cached_property
    def _verdicts(self) -> dict[str, list[tuple[int, Verdict]]]:
        found = defaultdict(list)
        for n, verdict in enumerate(self.verdict_ledger.read()):
            found[verdict.attempt_id].append((n, verdict))
        return found

    def _family(self, attempt_id: str) -> set[str]:
        found, ahead = set(), [attempt_id]
        while ahead:
            found.add(name := ahead.pop())
            ahead += set(self.merges[name].parts) - found if name in self.merges else ()
        return found

    def _traced(self, sessions: Mapping[str, str]) -> Iterator[Trace]:
        for session in set(sessions.values()):
            yield from (each for each in self.folder.session(session) if each.id in sessions)

    def _session(self, name: str) -> Attempt | None:
        copies = []
        for saved_id, manifest in self.saved.items():
            if manifest.session_key == name:
                with suppress(BadBundle):
                    copies.append(self.shelf.load(saved_id))
        copies = [each for each in copies if IMPORTED not in each.others]
        kept = [e for bundle in copies for e in bundle.traces if e.turn.session == name]
        if not (traces := united(kept, self.folder.session(name))):
            return None
        one_turn = len({each.id for each in traces}) == 1
        return Attempt(traces[0].id if one_turn else f"s{digest(name)}", traces, copies, name)


def united(*groups: Iterable[Trace]) -> list[Trace]:
    """Oldest first, and each once: the fullest of its copies, or else the later group's."""
    found: dict[object, Trace] = {}
    for trace in (each for group in groups for each in group):
        key = trace.id, trace.turn.start
        if key not in found or len(trace.spans) >= len(found[key].spans):
            found.pop(key, None)
            found[key] = trace
    return sorted(found.values(), key=lambda trace: trace.turn.start)


def children_in(bundle: Bundle) -> list[Trace]:
    spans = bundle.others.get(CHILDREN)
    return traces_of(spans if isinstance(spans, list) else (), Payloads(bundle.artifacts))


def _no_attempt(name: str, *remarks: str) -> NoAttempt:
    text = tr("There is no attempt or session {name!r}. See `raven trajectory list`.", name=name)
    return NoAttempt(" ".join([text, *remarks]))
