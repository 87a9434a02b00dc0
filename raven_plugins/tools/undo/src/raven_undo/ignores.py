"""What is left out as git would ignore it, from the ignore files alone: nothing is ever run."""

import os
import re
from contextlib import suppress
from pathlib import Path

from raven_undo.tree import open_to_read

REPOSITORIES = ("/.git", "/.hg", "/.svn", "/.jj")
MAX_IGNORE_BYTES = 200_000
# Matching takes time to the power of this. A pattern with more is dropped, so its files are copied.
MAX_WILDCARDS = 3

Rule = tuple[int, re.Pattern[str], bool]
"""Where the part of a path that it reads begins, its pattern, and whether a match is ignored."""


class Ignores:
    def __init__(self, root: bytes) -> None:
        self._root = os.fsdecode(root).rstrip("/")
        self._rules: dict[str, list[Rule]] = {}

    def match(self, path: bytes, *, is_folder: bool, is_small: bool = False) -> bool:
        """A small file is not ignored: it is often one like `.env`, of which git has no copy."""
        full = f"{self._root}/{os.fsdecode(path)}"
        if full.endswith(REPOSITORIES):
            return True
        if is_small and not is_folder:
            return False
        return _ignored(self._in(full.rpartition("/")[0]), full + "/" * is_folder)

    def _in(self, folder: str) -> list[Rule]:
        """The rules that hold in a folder, the strongest first."""
        if folder not in self._rules:
            if os.path.lexists(f"{folder}/.git"):
                outer = _read(folder, ".git/info/exclude")
            elif folder == self._root or self._root.startswith(f"{folder}/"):
                outer = self._above(folder)
            else:
                outer = self._in(folder.rpartition("/")[0])
            self._rules[folder] = _read(folder, ".gitignore") + outer
        return self._rules[folder]

    def _above(self, folder: str) -> list[Rule]:
        if not any(os.path.lexists(each / ".git") for each in Path(folder).parents):
            return []
        rules = self._in(folder.rpartition("/")[0])
        # A workspace that its repository ignores is no part of it.
        return [] if _ignored(rules, f"{folder}/") else rules


def _ignored(rules: list[Rule], path: str) -> bool:
    return next((ignore for start, pattern, ignore in rules if pattern.search(path[start:])), False)


def _read(folder: str, name: str) -> list[Rule]:
    try:
        with open(open_to_read(os.fsencode(f"{folder}/{name}")), "rb") as file:
            content = file.read(MAX_IGNORE_BYTES) or b""
    except OSError:
        return []
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    rules: list[Rule] = []
    for line in reversed(content.decode("utf-8-sig", "surrogateescape").splitlines()):
        if len(re.findall(r"\*+", line)) <= MAX_WILDCARDS:
            with suppress(ValueError, re.error):  # git passes over a broken pattern too
                expression, ignore = GitIgnoreSpecPattern.pattern_to_regex(line)
                if expression:
                    rules.append((len(folder) + 1, re.compile(expression), bool(ignore)))
    return rules
