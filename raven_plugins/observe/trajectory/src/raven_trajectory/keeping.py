"""Changes to attempts: pinning, saving, merging and splitting."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic_core import to_json, to_jsonable_python

from raven_kernel import REDACTOR, SESSIONS, ConfigError, Json, Raven, RavenError, tr, with_raven
from raven_tracing import masked
from raven_trajectory.attempts import IMPORTED, Attempt, Attempts
from raven_trajectory.bundle import Bundle
from raven_trajectory.ledger import Merge, accessing, locked, state_folder
from raven_trajectory.shelf import digest
from raven_trajectory.sources import bundle_of


def pin(attempts: Attempts, attempt: Attempt) -> bool:
    """False if none of its traces is in the logs any more."""
    traces = [each for each in (*attempt.traces, *attempts.children(attempt)) if each.file]
    with accessing(attempts.home):
        already = attempts.folder.pinned()
        for trace in traces:
            if already.get(trace.id) != trace.file:
                attempts.folder.pin(trace)
    return bool(traces)


def unpin(attempts: Attempts, attempt: Attempt) -> None:
    with accessing(attempts.home):
        for trace in () if attempt.imported else (*attempt.traces, *attempts.children(attempt)):
            attempts.folder.unpin(trace.id)


def save(
    attempts: Attempts, found: Attempt | Bundle, out: Path | None, options: Json
) -> tuple[Bundle, Path]:
    """`options` are those of the Raven whose store has the session."""
    if out and os.path.lexists(out) and not (out.is_dir() and not any(out.glob("*"))):
        raise ConfigError(tr("{path} is in the way. Give a new or empty folder.", path=out))
    if isinstance(found, Bundle):
        bundle = found if out else _imported(found)
    else:
        pin(attempts, found)
        bundle = bundle_of(attempts, found)
        if not found.imported:
            bundle.session = _conversation(found, options) or bundle.session
            bundle.manifest.session_included = bool(bundle.session)
    if out:
        bundle.write(out)
    return bundle, out or attempts.shelf.put(bundle)


def merge(home: Path, found: Sequence[Attempt]) -> str:
    """The id follows from the traces, so merging them again brings back the whole's verdicts."""
    with locked(state_folder(home)):
        attempts = Attempts(home)
        parts: dict[str, dict[str, str]] = {}
        for attempt in found:
            sessions = {each.id: each.turn.session for each in attempt.traces}
            if attempt.session:
                names = list(map(attempts.whole_of, sessions))
            else:
                _check_mergeable(attempts, attempt)
                names = [attempt.id]
            for name in names:
                known = attempts.merges.get(name)
                parts[name] = known.sessions if known else {name: sessions[name]}
        if len(parts) < 2:
            raise ConfigError(tr("A merge takes two or more different attempts."))
        sessions = {trace: session for each in parts.values() for trace, session in each.items()}
        whole = f"m{digest(to_json(sorted(sessions)).decode())}"
        attempts.merge_ledger.add(Merge(attempt_id=whole, parts=list(parts), sessions=sessions))
    attempts = Attempts(home)
    if sessions.keys() & attempts.folder.pinned():
        pin(attempts, attempts.get(whole))
    return whole


def split(home: Path, attempt_id: str) -> list[str]:
    """Undoes one merge, and gives its parts."""
    with locked(state_folder(home)):
        attempts = Attempts(home)
        _check_whole(attempts, attempt_id)
        if attempt_id not in attempts.merges:
            raise ConfigError(tr("{id} is not a merged attempt.", id=attempt_id))
        parts = attempts.merges[attempt_id].parts
        attempts.merge_ledger.add(Merge(attempt_id=attempt_id, parts=[]))
    return parts


def _check_mergeable(attempts: Attempts, attempt: Attempt) -> None:
    _check_whole(attempts, attempt.id)
    if attempt.id not in attempts.merges and attempt.id != attempt.traces[0].id:
        raise ConfigError(tr("{id} is only a saved copy, and cannot be merged.", id=attempt.id))


def _check_whole(attempts: Attempts, attempt_id: str) -> None:
    if (whole := attempts.whole_of(attempt_id)) != attempt_id:
        text = tr("{id} is a part of {whole}. Name that one.", id=attempt_id, whole=whole)
        raise ConfigError(text)


def _imported(bundle: Bundle) -> Bundle:
    """Under an id of its own, so that it can neither replace nor pass for a run of this home."""
    if not bundle.traces:
        raise RavenError(tr("{source} holds no turn.", source=bundle.manifest.attempt_id))
    old = bundle.manifest.attempt_id
    new = f"i{digest(to_json([bundle.spans, sorted(bundle.artifacts.items())]).decode())}"
    return replace(
        bundle,
        manifest=bundle.manifest.model_copy(update={"attempt_id": new}),
        others={IMPORTED: {"attempt_id": old}} | bundle.others,
    )


def _conversation(attempt: Attempt, options: Json) -> list[Json]:
    """Its first turn's session, up to the last message of the attempt, and masked as spans are."""

    async def read(raven: Raven) -> list[Json]:
        messages = (await raven.service(SESSIONS).read(attempt.traces[0].turn.session)).messages
        turns = {each.id for each in attempt.traces}
        end = max((n for n, each in enumerate(messages, 1) if each.turn in turns), default=0)
        redactor = raven.find(REDACTOR)
        lines = masked(to_jsonable_python(messages[:end]), redactor.mask if redactor else str)
        return [{name: value for name, value in line.items() if value} for line in lines]

    only = options.get("only") or Raven(**options).config.profile.only or ("secrets",)
    return with_raven(read, **options | {"only": only})
