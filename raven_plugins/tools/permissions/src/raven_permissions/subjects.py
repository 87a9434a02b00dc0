"""What a rule's pattern is held against: a call's command, its path, or its address."""

import os
import re
import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from raven_kernel import ToolCall, Turn
from raven_permissions.rules import EXACT, SHELL, Rule, Words, literal

if TYPE_CHECKING:
    from raven_permissions.script import Script

# `pip install` stands for a kind of action. `python -c` does not, so only these are generalised.
WITH_SUBCOMMANDS = ("git", "pip", "pip3", "uv", "npm", "pnpm", "yarn", "cargo", "go", "make", "gh")


class Subject:
    """A call that has nothing for a pattern to match."""

    def __init__(self, call: ToolCall) -> None:
        self.call = call

    def denied_by(self, rule: Rule) -> bool:
        return self.matches(rule)

    def allowed_by(self, rules: Sequence[Rule]) -> bool:
        return any(map(self.matches, rules))

    def matches(self, rule: Rule) -> bool:
        return rule.pattern is None

    def patterns(self) -> list[str | None]:
        """The patterns of the rules that would allow it again. Empty if none can be written."""
        return [None]


class PathSubject(Subject):
    def __init__(self, call: ToolCall, path: str, workspace: str) -> None:
        super().__init__(call)
        self._workspace = os.path.realpath(workspace)
        self._written = os.path.normpath(os.path.join(self._workspace, os.path.expanduser(path)))
        self._real = os.path.realpath(os.path.join(self._workspace, os.path.expanduser(path)))

    def denied_by(self, rule: Rule) -> bool:
        return self.matches(rule) or rule.matches_path(self._written, self._workspace)

    def matches(self, rule: Rule) -> bool:
        return rule.matches_path(self._real, self._workspace)

    def patterns(self) -> list[str | None]:
        return [literal(self._real)]


class UrlSubject(Subject):
    def __init__(self, call: ToolCall, url: str) -> None:
        super().__init__(call)
        self._unreadable = False
        try:
            host = urlsplit(url.strip() if "://" in url else f"//{url.strip()}").hostname or ""
            self._host = host.encode("idna").decode().rstrip(".")
        except ValueError:
            self._host, self._unreadable = "", True

    def denied_by(self, rule: Rule) -> bool:
        return (
            self._unreadable
            or self.matches(rule)
            or self._host.endswith(f".{rule.pattern}".lower())
        )

    def matches(self, rule: Rule) -> bool:
        return fnmatchcase(self._host, (rule.pattern or "*").lower())

    def patterns(self) -> list[str | None]:
        return [literal(self._host)] if self._host else []


class CommandSubject(Subject):
    def __init__(self, call: ToolCall, line: str) -> None:
        from raven_permissions.script import parse

        super().__init__(call)
        self.script: Script = parse(line)

    def denied_by(self, rule: Rule) -> bool:
        return rule.pattern is None or any(map(rule.denies_command, self.script.all))

    def allowed_by(self, rules: Sequence[Rule]) -> bool:
        """Each of its commands needs a rule, and what destroys work needs one that says so."""
        from raven_permissions.dangers import destructive

        if any(rule.pattern is None for rule in rules):
            return True

        def has_rule(words: Words) -> bool:
            fitting = [rule for rule in rules if rule.allows_command(words)]
            return any(_spells_out(rule) or not destructive([words]) for rule in fitting)

        def _spells_out(rule: Rule) -> bool:
            return rule.covers("destructive") or bool(
                destructive([shlex.split(rule.pattern or "")])
            )

        return self._is_plain() and all(map(has_rule, self.script.all))

    def patterns(self) -> list[str | None]:
        from raven_permissions.dangers import destructive

        if not self._is_plain() or any(None in words for words in self.script.all):
            return []
        found: list[str | None] = []
        for words in self.script.all:
            known = [literal(word or "") for word in words]
            kind = words[0] in WITH_SUBCOMMANDS and re.fullmatch(
                r"[a-z-]*[a-z]", "".join(known[1:2])
            )
            if kind and not (
                destructive([words]) or known[1] in ("run", "exec") or known[1][0] == "-"
            ):
                found.append(shlex.join(known[:2]))
            else:
                found.append(f"{shlex.join(known)} {EXACT}")
        return list(dict.fromkeys(found))

    def _is_plain(self) -> bool:
        script = self.script
        return bool(script.all) and not (script.unclear or script.written or script.sets_variables)


def subject_of(call: ToolCall, turn: Turn) -> Subject:
    arguments = call.arguments
    if call.name == SHELL and isinstance(line := arguments.get("command"), str):
        return CommandSubject(call, line)
    if isinstance(url := arguments.get("url"), str):
        return UrlSubject(call, url)
    if isinstance(path := arguments.get("path"), str) and "\0" not in path:
        return PathSubject(call, path, str(turn.workspace))
    return Subject(call)
