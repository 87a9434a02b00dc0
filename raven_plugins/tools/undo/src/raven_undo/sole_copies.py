"""Finds the files that may be all that is left of something that undo has no copy of."""

import os

from raven_undo.ignores import REPOSITORIES
from raven_undo.tree import DIGEST_LENGTH, UNWATCHED, Change, ancestors, is_covered, join, kind

TICK_SECONDS = 0.02
"""How far a file's times may lag behind the clock."""


def find(
    root: bytes, changes: list[Change], unwatched: list[bytes], began: float
) -> dict[bytes, str]:
    """The paths that undo must leave, and the folders that hold them, each with the reason."""
    began -= TICK_SECONDS
    copied = {each.old[-DIGEST_LENGTH:] for each in changes if is_covered(each.old)}
    unique = [
        each
        for each in changes
        if kind(each.new) in ("file", "link", "other") and each.new[-DIGEST_LENGTH:] not in copied
    ]
    # A move keeps a file's time, so one that is older than the turn came from somewhere else.
    moved = [each.path for each in unique if _written_at(join(root, each.path)) < began]
    uncovered = [each for each in changes if each.old and not is_covered(each.old)]
    if gone := [each.name for each in uncovered if kind(each.new) != kind(each.old)]:
        paths = moved + [each.path for each in unique if not each.old]
        reason = f"it may be the only copy of {gone[0]}, which is gone and was not covered"
    elif moved and (source := _source(root, uncovered, unwatched, began)):
        paths = moved
        reason = f"it may be the only copy of a file moved from {source}, which is not covered"
    else:
        return {}
    holders = {folder for path in paths for folder in ancestors(path)}
    made = [each.path for each in changes if each.path in holders and kind(each.old) != "folder"]
    return dict.fromkeys(paths + made, reason)


def _source(root: bytes, changed: list[Change], unwatched: list[bytes], since: float) -> str | None:
    """A place that is not covered, and that a file may have left."""
    if changed:
        return changed[0].name
    for path in unwatched:
        top = join(root, path)
        if not os.fsdecode(top).endswith(REPOSITORIES) and _entries_changed(top, since):
            return Change(path, UNWATCHED, UNWATCHED).name
    return None


def _entries_changed(top: bytes, since: float) -> bool:
    try:
        return any(os.lstat(folder).st_ctime >= since for folder, _, _ in os.walk(top))
    except OSError:
        return True


def _written_at(path: bytes) -> float:
    try:
        return os.lstat(path).st_mtime
    except OSError:
        return float("inf")
