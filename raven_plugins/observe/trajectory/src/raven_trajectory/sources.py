"""Finds the bundle that a person means."""

import os
import re
from dataclasses import replace
from pathlib import Path

from raven_kernel import ConfigError, default_home, tr
from raven_trajectory.attempts import CHILDREN, Attempt, Attempts, NoAttempt
from raven_trajectory.bundle import MANIFEST, Bundle
from raven_trajectory.listing import newest_first

LIKE_A_PATH = re.compile(r"/|^[.~]|\.(gz|tgz|tar|zip|jsonl?)$")


def open_source(source: str) -> Bundle:
    """A bundle's folder, an archive, an attempt or trace by its id, `last`, or a session."""
    attempts = Attempts(default_home())
    found = locate(attempts, source)
    return found if isinstance(found, Bundle) else bundle_of(attempts, found)


def locate(attempts: Attempts, source: str) -> Attempt | Bundle:
    """A file or folder that merely has a session's name does not hide the session."""
    path = Path(os.path.expanduser(source))
    exists, like_a_path = bool(source) and os.path.exists(path), LIKE_A_PATH.search(source)
    if not (exists and (like_a_path or os.path.exists(path / MANIFEST))):
        try:
            return find(attempts, source)
        except NoAttempt:
            if not (exists or like_a_path):
                raise
    if not exists:
        raise ConfigError(tr("There is no file or folder {path}.", path=os.path.abspath(path)))
    if path.is_dir():
        return Bundle.load(path)
    from raven_trajectory.archives import read_archive

    return read_archive(path)


def find(attempts: Attempts, name: str) -> Attempt:
    if name != "last":
        return attempts.find(name)
    if newest := next(newest_first(attempts), None):
        return attempts.find(newest.id)
    raise NoAttempt(tr("Nothing has been recorded yet."))


def bundle_of(attempts: Attempts, attempt: Attempt) -> Bundle:
    """Child turns are kept apart from the spans, which a replay plays one after another."""
    verdicts = [each.model_dump(mode="json") for each in attempts.verdicts(attempt)]
    own = next((each for each in attempt.copies if each.manifest.attempt_id == attempt.id), None)
    if own and attempt.imported:
        own.manifest.counts["verdicts"] = len(verdicts)
        return replace(own, verdicts=verdicts)
    bundle = Bundle.of(attempt.id, attempt.traces, verdicts, own.session if own else ())
    if attempt.missing_turns:
        bundle.manifest.counts["missing_turns"] = attempt.missing_turns
    if children := attempts.children(attempt):
        theirs = Bundle.of(attempt.id, children)
        bundle.others[CHILDREN] = theirs.spans
        bundle.artifacts |= theirs.artifacts
        bundle.manifest.missing_artifacts += theirs.manifest.missing_artifacts
        bundle.manifest.counts["child_turns"] = len(children)
    for copy in attempt.copies:
        lost = copy.artifacts.keys() & bundle.manifest.missing_artifacts
        bundle.artifacts |= {ref: copy.artifacts[ref] for ref in lost}
    missing = set(bundle.manifest.missing_artifacts) - bundle.artifacts.keys()
    bundle.manifest.missing_artifacts = sorted(missing)
    bundle.manifest.counts["artifacts"] = len(bundle.artifacts)
    return bundle
