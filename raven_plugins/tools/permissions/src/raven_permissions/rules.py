"""A rule, written `TOOL`, or `TOOL(PATTERN)`, with `+SCOPE` for each further right it covers."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

SHELL = "exec"
EXACT = "$"
Words = Sequence[str | None]
"""A simple command. `None` is a word that is known only when it runs."""

_FORM = r"([\w*?.-]+)(?:\((.+?)\))?((?: +\+(?:[^\s']|'[^']*')+)*)"


@dataclass(frozen=True)
class Rule:
    tool: str
    pattern: str | None = None
    scopes: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: object) -> Self:
        if not (isinstance(text, str) and (found := re.fullmatch(_FORM, text.strip(), re.DOTALL))):
            raise ValueError("write a rule like write_file, mcp_notes_* or exec(git push) +network")
        if found[1] == SHELL and found[2] and not shlex.split(found[2]):
            raise ValueError("the command in the brackets is empty")
        return cls(found[1], found[2], tuple(each[1:] for each in shlex.split(found[3])))

    def __str__(self) -> str:
        head = f"{self.tool}({self.pattern})" if self.pattern else self.tool
        return " ".join([head, *(f"+{shlex.quote(scope)}" for scope in self.scopes)])

    def names(self, tool: str) -> bool:
        return fnmatchcase(tool, self.tool)

    def covers(self, scope: str) -> bool:
        return any(fnmatchcase(scope, each) for each in self.scopes)

    def allows_command(self, words: Words) -> bool:
        """Narrowly: it starts with just these words."""
        wanted = shlex.split(self.pattern or "")
        if wanted[-1:] == [EXACT] and len(wanted := wanted[:-1]) != len(words):
            return False
        return len(words) >= len(wanted) and all(
            word is not None and fnmatchcase(word, each)
            for word, each in zip(words, wanted, strict=False)
        )

    def denies_command(self, words: Words) -> bool:
        """Widely: the program under any path, with these words anywhere among its arguments."""
        program, *wanted = [each for each in shlex.split(self.pattern or "*") if each != EXACT] or [
            "*"
        ]
        if not fnmatchcase(os.path.basename(words[0] or ""), os.path.basename(program)):
            return False
        return all(
            any(_is_like(word, each) for word in words[1:] if word)
            or None in words[place : place + 1]
            for place, each in enumerate(wanted, 1)
        )

    def matches_path(self, real: str, workspace: str) -> bool:
        """A relative pattern starts in the workspace, and a folder stands for all that is in it."""
        pattern = os.path.expanduser(self.pattern or "/").rstrip("/")
        if pattern and not os.path.isabs(pattern):
            pattern = os.path.normpath(os.path.join(literal(workspace), pattern))
        return fnmatchcase(real, pattern) or fnmatchcase(real, f"{pattern}/*")


def literal(text: str) -> str:
    """A pattern that matches only this text."""
    return re.sub(r"[*?[]|^\$$", r"[\g<0>]", text)


def _is_like(word: str, wanted: str) -> bool:
    """`-rf` is also in `-fvr`, and `--force` in `--force=yes`."""
    if re.fullmatch(r"-\w+", wanted) and re.fullmatch(r"-\w+", word):
        return set(wanted) <= set(word)
    return fnmatchcase(word, wanted) or word.startswith(f"{wanted}=")
