"""Finds what git would run later, in the repositories at and just below a folder."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from raven_places.lists import GIT_RUN_LATER

MAX_ENTRIES = 1000
MAX_REPOSITORIES = 100
MAX_CONFIG_BYTES = 65_536


def run_by_git(top: str) -> Iterator[str]:
    """Also what does not exist yet. Only the last part of a path can be a link."""
    if "/.git/" in f"{top}/":  # granted, to commit from a subfolder or a worktree
        yield from _in_git_folder(f"{top}/".partition("/.git/")[0] + "/.git")
    below = _folders(top)
    if not os.path.lexists(f"{top}/.git"):  # a folder of projects, or a home
        below += islice((inner for folder in below[:] for inner in _folders(folder)), MAX_ENTRIES)
    nested = (folder for folder in below if os.access(f"{folder}/.git", os.F_OK))
    for folder in (top, *islice(nested, MAX_REPOSITORIES)):
        git = os.path.join(folder, ".git")
        if os.path.islink(git):
            git = os.path.realpath(git)
        elif os.path.isfile(git):
            yield git
            git = os.path.realpath(os.path.join(folder, _setting(git, "gitdir:") or ".git"))
        if not os.path.isfile(git):
            yield from _in_git_folder(git)
        if hooks := _setting(f"{git}/config", r"hookspath\s*="):
            yield os.path.realpath(os.path.join(folder, os.path.expanduser(hooks)))


def _in_git_folder(git: str) -> Iterator[str]:
    yield from (f"{git}/{name}" for name in GIT_RUN_LATER)
    waiting = _folders(f"{git}/modules") + _folders(f"{git}/worktrees")
    for folder in islice(waiting, MAX_REPOSITORIES):
        if os.access(f"{folder}/HEAD", os.F_OK):
            yield from (f"{folder}/{name}" for name in GIT_RUN_LATER)
            waiting += _folders(f"{folder}/modules")
        else:  # a submodule's name may hold slashes
            waiting += _folders(folder)


def _folders(folder: str) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [
            each.path
            for each in islice(entries, MAX_ENTRIES)
            if each.is_dir(follow_symlinks=False)
            and not each.name.startswith((".", "node_modules"))
        ]
    return []


def _setting(file: str, key: str) -> str | None:
    if os.path.isfile(file):
        with suppress(OSError), open(file, "rb") as opened:
            text = os.fsdecode(opened.read(MAX_CONFIG_BYTES))
            if found := re.findall(rf'(?im)^[ \t]*{key}[ \t]*"?([^"\r\n\0]+)', text):
                return str(found[-1]).strip()
    return None
