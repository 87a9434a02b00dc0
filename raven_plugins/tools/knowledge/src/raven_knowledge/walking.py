"""Finds the files of a source, and passes by what is hidden, ignored, linked or a credential."""

import os
import re
import stat
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from raven_kernel import tr

MAX_FILES = 200_000
MAX_IGNORE_BYTES = 262_144
CREDENTIAL = re.compile(
    r"(?i)\.env(\..*)?|\.netrc|id_(rsa|dsa|ecdsa|ed25519).*"
    r"|.*\.(env|pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|ovpn|tfstate|tfvars)(\.bak|\.backup)?"
    r"|(credentials?|secrets?|tokens?|passwords?)(\.(json|ya?ml|toml|ini|txt|csv))?"
    r"|(client_secret|service[-_]account).*\.json"
)
# The last is the lock file of a document that Office has open.
CLUTTER = re.compile(r"\..*|node_modules|__pycache__|.*\.(py[co]|min\.js|map|lock)|.*~|~\$.*")

Ignores = tuple[tuple[str, GitIgnoreSpec], ...]
"""Each .gitignore with its folder, the nearest first."""


@dataclass
class Listing:
    files: dict[str, str] = field(default_factory=dict)
    """For each path, a signature that changes whenever the file does."""
    problems: dict[str, str] = field(default_factory=dict)


def signature(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def list_files(top: str, guarded: Collection[str], others: Collection[str]) -> Listing:
    """`guarded` are paths in folded case. `others` are sources, which have their own files."""
    listing = Listing()
    # Whoever can write beside a source must not be able to point it somewhere else.
    if (real := os.path.realpath(top)) != top:
        listing.problems[top] = tr("it is a link; add {path} in its place", path=real)
        return listing
    waiting: list[tuple[str, Ignores]] = [(top, _inherited(top))]
    while waiting:
        path, ignores = waiting.pop()
        try:
            if stat.S_ISREG((status := os.lstat(path)).st_mode):
                listing.files[path] = signature(status)
            elif stat.S_ISDIR(status.st_mode):
                ignores = (*_ignore_file(path), *ignores)
                with os.scandir(path) as entries:
                    kept = [each.path for each in entries if _is_wanted(each, ignores)]
                kept = [p for p in kept if p not in others and p.casefold() not in guarded]
                waiting += ((each, ignores) for each in sorted(kept, reverse=True))
        except OSError as error:
            listing.problems[path] = error.strerror or str(error)
        if len(listing.files) > MAX_FILES:
            why = tr("it has over {most:,} files; add the folders that you need", most=MAX_FILES)
            return Listing(problems={top: why})
    return listing


def _is_wanted(entry: os.DirEntry[str], ignores: Ignores) -> bool:
    if CLUTTER.fullmatch(entry.name) or CREDENTIAL.fullmatch(entry.name):
        return False
    return not _is_ignored(entry.path + "/" * entry.is_dir(follow_symlinks=False), ignores)


def _is_ignored(path: str, ignores: Ignores) -> bool:
    for folder, rules in ignores:
        if (verdict := rules.check_file(path[len(folder) + 1 :]).include) is not None:
            return verdict
    return False


def _inherited(top: str) -> Ignores:
    """From above, within a repository. None if they ignore the folder, which was asked for."""
    found: Ignores = ()
    for folder in (Path(top), *Path(top).parents):
        found += _ignore_file(str(folder)) if str(folder) != top else ()
        if os.path.lexists(folder / ".git"):
            return () if _is_ignored(f"{top}/", found) else found
    return ()


def _ignore_file(folder: str) -> Ignores:
    if os.path.isfile(path := f"{folder}/.gitignore"):
        with suppress(OSError), open(path, "rb") as file:
            lines = file.read(MAX_IGNORE_BYTES).decode("utf-8-sig", "replace").splitlines()
            return ((folder, GitIgnoreSpec.from_lines(filter(_is_pattern, lines))),)
    return ()


def _is_pattern(line: str) -> bool:
    """Git passes over a broken line, and keeps the rest."""
    with suppress(ValueError, re.error):
        return bool(GitIgnoreSpec.from_lines([line]))
    return False
