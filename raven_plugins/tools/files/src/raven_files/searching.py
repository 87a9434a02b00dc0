"""Searches by name and by content, within limits of results and of time."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

import regex

from raven_files.cutting import word_around
from raven_files.decoding import START_BYTES, UNDECODED, chunks, encoding_of
from raven_files.disk import open_file, printable, regular
from raven_files.jobs import Job, Stopped
from raven_files.listing import fitting, require_folder
from raven_files.patterns import MATCH_SECONDS, expression, glob_rules
from raven_files.policy import Policy
from raven_files.walking import Walk
from raven_kernel import ToolError

T = TypeVar("T")

MAX_RESULTS = 200
EXCERPT_CHARACTERS = 300
# A longer line is searched in overlapping parts.
MAX_LINE_CHARACTERS = 8_000_000
OVERLAP_CHARACTERS = 10_000


class Search:
    def __init__(self, top: str, policy: Policy, job: Job, room: int) -> None:
        self._top = top
        self._policy = policy
        self._job = job
        self._room = room
        self._walk = Walk(policy, job)
        self._notes: list[str] = []
        self._too_slow: list[str] = []

    def glob(self, pattern: str) -> str:
        require_folder(self._top)
        paths = [path for path, _ in self._in_time(self._files(pattern))]
        shown = fitting([self._name(path) for path in paths[:MAX_RESULTS]], self._room)
        if more := len(paths) - len(shown):
            self._notes.append(f"{more} more not shown. Narrow the pattern or the path")
        return self._report(shown)

    def grep(self, pattern: str, names: str | None, ignore_case: bool, files_only: bool) -> str:
        results = self._results(expression(pattern, ignore_case), names, files_only)
        lines = list(islice(self._in_time(results), MAX_RESULTS + 1))
        shown = fitting(lines[:MAX_RESULTS], self._room)
        if len(shown) < len(lines):
            self._notes.append("There are more matches. Narrow the pattern, the path or the glob")
        if any(map(UNDECODED.search, shown)):
            shown = [UNDECODED.sub("\ufffd", line) for line in shown]
            self._notes.append("\ufffd is a byte that is not UTF-8; read_file takes an `encoding`")
        if self._too_slow:
            self._notes.append(
                f"The pattern was too slow for {len(self._too_slow)} file(s), such as "
                f"{self._too_slow[0][-80:]}. Simplify it"
            )
        return self._report(shown)

    def _files(self, names: str | None) -> Iterator[tuple[str, str]]:
        files = self._walk.files(self._top)
        if names is None:
            return files
        rules = glob_rules(self._top, names)
        return (each for each in files if rules.verdict(each[0]))

    def _results(
        self, pattern: regex.Pattern[str], names: str | None, files_only: bool
    ) -> Iterator[str]:
        if named := not os.path.isdir(self._top):
            regular(self._top)
        for path, real in [(self._top, self._top)] if named else self._files(names or None):
            try:
                for number, excerpt in self._matches(real, pattern):
                    if files_only:
                        yield self._name(path)
                        break
                    yield f"{self._name(path)}:{number}:{excerpt}"
            except TimeoutError:
                self._too_slow.append(self._name(path))
            except OSError as error:
                if named:
                    raise
                self._walk.unreadable[path] = error.strerror or str(error)
            except ToolError:
                if named:
                    raise ToolError("it is a binary file, or its text is damaged") from None

    def _matches(self, real: str, pattern: regex.Pattern[str]) -> Iterator[tuple[int, str]]:
        """Searches many lines at once, which is several times quicker than line by line."""
        with open_file(real) as file:
            start = file.read(START_BYTES) or b""
            encoding = encoding_of(start, "utf-8" if self._policy.is_tool_output(real) else None)
            number, reported = 1, 0
            for block in _blocks(chunks(start, file, encoding, self._job)):
                counted = 0
                for line, match in self._matching_lines(block, pattern):
                    number += block.count("\n", counted, line.start)
                    counted = line.start
                    if number > reported:
                        yield (reported := number), _excerpt(block[line], match - line.start)
                number += block.count("\n", counted)

    def _matching_lines(
        self, block: str, pattern: regex.Pattern[str]
    ) -> Iterator[tuple[slice, int]]:
        def search(start: int, end: int) -> regex.Match[str] | None:
            seconds = min(self._job.check(), MATCH_SECONDS)
            return pattern.search(block, start, end, concurrent=True, timeout=seconds)

        position, stop = 0, len(block) - block.endswith("\n")
        while position <= stop and (match := search(position, stop)):
            start = block.rfind("\n", 0, match.start()) + 1
            if (end := block.find("\n", match.start())) < 0:
                end = stop
            if match.end() <= end or (match := search(start, end)):
                yield slice(start, end), match.start()
            position = end + 1

    def _in_time(self, results: Iterable[T]) -> Iterator[T]:
        try:
            yield from results
        except Stopped:
            self._notes.append(f"Stopped after {self._job.seconds:g} s. Narrow the path")
        except TimeoutError:
            self._notes.append("Stopped: a name pattern or a line of .gitignore is too slow")

    def _name(self, path: str) -> str:
        return printable(self._policy.relative(path))

    def _report(self, shown: list[str]) -> str:
        if self._walk.unreadable:
            self._notes.append(
                f"{len(self._walk.unreadable)} file(s) or folder(s) could not be read"
            )
        if not shown and self._walk.ignored:
            self._notes.append("What .gitignore names was left out; to search it, give it as path")
        return "\n".join([*(shown or ["No matches."]), *(f"[{note}]" for note in self._notes)])


def _blocks(pieces: Iterable[str]) -> Iterator[str]:
    """Runs of whole lines, with LF endings."""
    rest = ""
    for piece in pieces:
        rest += piece
        if end := rest.rfind("\n") + 1:
            block, rest = rest[:end], rest[end:]
            yield block.replace("\r\n", "\n") if "\r" in block else block
        elif len(rest) > MAX_LINE_CHARACTERS:
            yield rest
            rest = rest[-OVERLAP_CHARACTERS:]
    if rest:
        yield rest


def _excerpt(line: str, match: int) -> str:
    if len(line) <= EXCERPT_CHARACTERS:
        return line
    start = max(match - EXCERPT_CHARACTERS // 3, 0)
    end = min(start + EXCERPT_CHARACTERS, len(line))
    # A word is taken whole. One that is too long for that is left out, unless it holds the match.
    outer, inner = word_around(line, start)
    if outer is not None:
        start = outer
    elif inner is not None and inner <= match:
        start = inner
    inner, outer = word_around(line, end)
    if outer is not None:
        end = outer
    elif inner is not None and inner > match:
        end = inner
    return "..." * (start > 0) + line[start:end] + "..." * (end < len(line))
