"""A rule, written `TOOL`, or `TOOL(PATTERN)`, with `+SCOPE` for each further right it covers."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

from raven_kernel import tr

SHELL = "exec"
EXACT = "$"
SAME_OPTION = {"-R": "-r", "--recursive": "-r", "--force": "-f", "--force-with-lease": "-f"}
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
            raise ValueError(
                tr("write a rule like write_file, mcp_notes_* or exec(git push) +network")
            )
        tool, pattern = found[1], found[2]
        if tool.lower() == SHELL:
            # Other agents' rules end in :* where ours need nothing.
            tool, pattern = SHELL, pattern and (pattern.removesuffix(":*") or "*")
            if pattern and not shlex.split(pattern):
                raise ValueError(tr("the command in the brackets is empty"))
        return cls(tool, pattern, tuple(each[1:] for each in shlex.split(found[3])))

    def __str__(self) -> str:
        head = f"{self.tool}({self.pattern})" if self.pattern else self.tool
        return " ".join([head, *(f"+{shlex.quote(scope)}" for scope in self.scopes)])

    def names(self, tool: str) -> bool:
        """A rule about writing a file is also about editing it."""
        return fnmatchcase(tool, self.tool) or (self.tool, tool) == ("write_file", "edit_file")

    @property
    def is_exact(self) -> bool:
        return shlex.split(self.pattern or "")[-1:] == [EXACT]

    def covers(self, scope: str) -> bool:
        return any(fnmatchcase(scope, each) for each in self.scopes)

    def allows_command(self, words: Words) -> bool:
        """Narrowly: it starts with just these words."""
        wanted = shlex.split(self.pattern or "")
        if self.is_exact and len(wanted := wanted[:-1]) != len(words):
            return False
        return len(words) >= len(wanted) and all(
            word is not None and fnmatchcase(word, each)
            for word, each in zip(words, wanted, strict=False)
        )

    def denies_command(self, words: Words) -> bool:
        """Widely: the program under any path, with these words anywhere among its arguments."""
        program, *wanted = shlex.split(self.pattern or "*")
        if not fnmatchcase(os.path.basename(words[0] or ""), os.path.basename(program)):
            return False
        given = _spelt_out(words[1:])
        return all(
            any(fnmatchcase(word, each) for word in given) or None in words[place : place + 1]
            for place, written in enumerate(wanted, 1)
            for each in _spelt_out([written], whole=False) - {EXACT}
        )

    def matches_path(self, real: str, workspace: str) -> bool:
        """A relative pattern starts in the workspace, and a folder stands for all that is in it."""
        pattern = os.path.expanduser(self.pattern or "/")
        pattern = os.path.normpath(os.path.join(literal(workspace), pattern))
        fixed = re.split(r"/[^/]*[*?[]", pattern)[0]
        resolved = literal(os.path.realpath(fixed or "/")).rstrip("/") + pattern[len(fixed) :]
        folders = (pattern.rstrip("/"), resolved)
        return any(fnmatchcase(real, each) or fnmatchcase(real, f"{each}/*") for each in folders)


def literal(text: str) -> str:
    """A pattern that matches only this text."""
    return re.sub(r"[*?[]|^\$$", r"[\g<0>]", text)


def _spelt_out(words: Words, whole: bool = True) -> set[str]:
    """Options one by one, in one spelling: `-Rf` and `--recursive --force` both give -r and -f."""
    found = set()
    for word in filter(None, words):
        if re.fullmatch(r"-[A-Za-z]+", word):
            found |= {SAME_OPTION.get(f"-{letter}", f"-{letter}") for letter in word[1:]}
        else:
            found.add(SAME_OPTION.get(word, word))
        if whole:
            name = word.partition("=")[0] if word.startswith("--") else word
            found |= {word, SAME_OPTION.get(name, name)}
    return found
