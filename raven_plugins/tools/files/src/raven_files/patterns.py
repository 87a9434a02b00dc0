"""Name patterns and regular expressions. All run on `regex`, whose matches have a time limit."""

import math
import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby

import regex
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from raven_kernel import ToolError

MATCH_SECONDS = 2
MAX_CHARACTERS = 5000
MAX_ALTERNATIVES = 256
MAX_REPEATS = 100_000


class Rules:
    """Lines in the syntax of .gitignore, about the paths under a folder.

    pathspec translates them. Its own matching tries each in turn and has no time limit, so
    neighbouring lines are joined here, and matched from the end, where most paths fail at once.
    """

    def __init__(self, folder: str, lines: Iterable[str]) -> None:
        self._start = len(os.path.join(folder, ""))
        self._runs: list[tuple[regex.Pattern[str], bool]] = []
        translated = filter(None, map(_translate, lines))
        for chosen, run in groupby(translated, key=lambda each: each[1]):
            joined = "|".join(source for source, _ in run)
            self._runs.insert(0, (regex.compile(joined, regex.REVERSE | regex.DOTALL), chosen))

    def verdict(self, path: str) -> bool | None:
        """What the last line that matches says. A folder's path ends in a slash."""
        relative = path[self._start :]
        for pattern, chosen in self._runs:
            if pattern.match(relative, concurrent=True, timeout=MATCH_SECONDS):
                return chosen
        return None


def glob_rules(folder: str, pattern: str) -> Rules:
    _check_length(pattern)
    pattern = pattern.removeprefix(os.path.join(folder, ""))
    if pattern.startswith(("/", "~/")) or ".." in pattern.split("/"):
        raise ToolError("a name pattern is relative. Give the folder as `path`")
    lines = []
    for each in _alternatives(pattern):
        line = regex.sub(r"^\./", "/", regex.sub(r"^#", r"\\#", each))
        line += "**" * line.endswith("/")
        if not _translate(line):
            raise ToolError(f"{pattern[:100]!r} is not a name pattern, such as *.py or src/**/*.ts")
        lines.append(line)
    return Rules(folder, ["*", *lines] if pattern.startswith("!") else lines)


def expression(pattern: str, ignore_case: bool) -> regex.Pattern[str]:
    _check_length(pattern)
    # `regex` unrolls counted repeats as it compiles, so nested ones multiply in memory.
    counts = regex.findall(r"(\))?\{(\d{1,20})[,}]", pattern)
    of_groups = math.prod(int(count) or 1 for group, count in counts if group)
    if of_groups * max((int(n) for group, n in counts if not group), default=1) > MAX_REPEATS:
        raise ToolError("the pattern's repeat counts are too large. Use + or *")
    # A leading .* picks no other lines, and takes time by the square of a line's length.
    pattern = regex.sub(r"^\.\*(?![?+*{])", "", pattern)
    try:
        return regex.compile(pattern, regex.MULTILINE | (regex.IGNORECASE if ignore_case else 0))
    except (regex.error, RecursionError, ValueError) as error:
        raise ToolError(
            f"the pattern is not a valid regex ({error}). Put \\ before a literal ( [ * + or ?"
        ) from None


def _check_length(pattern: str) -> None:
    if not 0 < len(pattern) <= MAX_CHARACTERS:
        raise ToolError(f"a pattern must hold 1 to {MAX_CHARACTERS} characters")


def _translate(line: str) -> tuple[str, bool] | None:
    """Git passes over a line that is not a pattern."""
    with suppress(ValueError, regex.error):
        # pathspec's form of `folder/**` matches only a path's start.
        line = regex.sub(r"/\*\*(/? *)$", r"/**/*\1", line)
        source, chosen = GitIgnoreSpecPattern.pattern_to_regex(line)
        if source and chosen is not None:
            if "[" in line:
                regex.compile(source)
            return source, chosen
    return None


def _alternatives(pattern: str) -> list[str]:
    """Expands braces, as in *.{js,ts}."""
    done, waiting = [], [pattern]
    while waiting:
        each = waiting.pop()
        if braces := regex.search(r"\{([^{},]*+,[^{}]*+)\}", each):
            before, after = each[: braces.start()], each[braces.end() :]
            waiting += [before + choice + after for choice in braces[1].split(",")]
        else:
            done.append(each)
        if len(done) + len(waiting) > MAX_ALTERNATIVES:
            raise ToolError(f"a pattern's braces may give {MAX_ALTERNATIVES} alternatives at most")
    return done
