"""Finds the files that may be all that is left of something that undo has no copy of."""

import os

from raven_kernel import tr
from raven_undo.traces import Span, Traces
from raven_undo.tree import DIGEST_LENGTH, Change, ancestors, is_covered, join, kind


def find(root: bytes, changes: list[Change], folders: list[Traces], span: Span) -> dict[bytes, str]:
    """The paths that undo must leave, and the folders that hold them, each with the reason."""
    copied = {each.old[-DIGEST_LENGTH:] for each in changes if is_covered(each.old)}
    unique = [
        each
        for each in changes
        if kind(each.new) in ("file", "link", "other") and each.new[-DIGEST_LENGTH:] not in copied
    ]
    # A move keeps a file's time, so one that is older than the turn came from somewhere else.
    moved = [each.path for each in unique if _written_at(join(root, each.path)) < span.earliest]
    new = [each.path for each in unique if not each.old]
    uncovered = [each for each in changes if each.old and not is_covered(each.old)]
    folders = [each for each in folders if not each.is_repository]
    if gone := [each.name for each in uncovered if kind(each.new) != kind(each.old)]:
        paths = moved + new
        reason = tr(
            "it may be the only copy of {name}, which is gone and was not covered", name=gone[0]
        )
    elif new and (source := next((each.name for each in folders if each.lost_a_name(span)), None)):
        paths = moved + new
        reason = tr(
            "it may be the only copy of a file gone from {source}, which is not covered",
            source=source,
        )
    elif moved and (source := _source(uncovered, folders, span)):
        paths = moved
        reason = tr(
            "it may be the only copy of a file moved from {source}, which is not covered",
            source=source,
        )
    else:
        return {}
    holders = {folder for path in paths for folder in ancestors(path)}
    made = [each.path for each in changes if each.path in holders and kind(each.old) != "folder"]
    return dict.fromkeys(paths + made, reason)


def _source(changed: list[Change], folders: list[Traces], span: Span) -> str | None:
    """A place that is not covered, and that a file may have left."""
    if changed:
        return changed[0].name
    return next((each.name for each in folders if each.may_have_lost_a_name(span)), None)


def _written_at(path: bytes) -> float:
    try:
        return os.lstat(path).st_mtime
    except OSError:
        return float("inf")
