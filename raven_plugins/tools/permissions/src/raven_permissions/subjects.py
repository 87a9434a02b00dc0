"""What a rule's pattern is held against: a call's command, its path, or its address."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from raven_kernel import Ask, Deny, ToolCall, Turn
from raven_permissions.rules import SHELL, Rule, literal


class Subject:
    """A call that has nothing for a pattern to match."""

    def __init__(self, call: ToolCall) -> None:
        self.call = call

    def denied_by(self, rule: Rule) -> bool:
        return self.matches(rule)

    def objection(self, has_denies: bool) -> Deny | Ask | None:
        """What speaks against the call whatever the rules say."""
        return None

    def only_reads(self) -> bool:
        return False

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
        self._host = _host(url)

    def denied_by(self, rule: Rule) -> bool:
        wanted = _host(rule.pattern or "*")
        return self._host is None or self.matches(rule) or self._host.endswith(f".{wanted}")

    def matches(self, rule: Rule) -> bool:
        return fnmatchcase(self._host or "", _host(rule.pattern or "*") or "")

    def patterns(self) -> list[str | None]:
        return [self._host] if self._host and literal(self._host) == self._host else []


def _host(address: str) -> str | None:
    """`None` if it cannot be read."""
    address = address.strip()
    try:
        host = urlsplit(address if re.match(r"[\w+.-]+://", address) else f"//{address}").hostname
        return _in_ascii(host or "").rstrip(".")
    except ValueError:
        return None


def _in_ascii(host: str) -> str:
    """As browsers spell it. Python's own codec would turn straße.de into another site's name."""
    if host.isascii():
        return host
    import idna

    labels = re.split("[.。．｡]", host)
    return ".".join(e if e.isascii() else idna.encode(e, uts46=True).decode() for e in labels)


def subject_of(call: ToolCall, turn: Turn) -> Subject:
    arguments = call.arguments
    if call.name == SHELL and isinstance(line := arguments.get("command"), str):
        from raven_permissions.commands import CommandSubject  # it loads the parser

        return CommandSubject(call, line, str(turn.workspace))
    if isinstance(url := arguments.get("url"), str):
        return UrlSubject(call, url)
    if isinstance(path := arguments.get("path"), str) and "\0" not in path:
        return PathSubject(call, path, str(turn.workspace))
    return Subject(call)
