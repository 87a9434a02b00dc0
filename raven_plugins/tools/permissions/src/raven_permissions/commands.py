"""A command line as the subject of rules."""

import re
import shlex
from collections.abc import Sequence

from raven_kernel import Ask, Deny, ToolCall, english, tr
from raven_permissions import dangers
from raven_permissions.rules import EXACT, Rule, Words, literal
from raven_permissions.script import is_filter, parse
from raven_permissions.subjects import Subject

# How many words name a kind of action, as `pip install` does and `python -c` does not.
KIND_WORDS = {
    **dict.fromkeys(("git", "pip", "pip3", "npm", "pnpm", "yarn", "cargo", "go", "make"), 2),
    **dict.fromkeys(("gh", "uv"), 3),
}
RUN_ANYTHING = {"run", "exec", "api", "dlx", "submodule", "config"}


class CommandSubject(Subject):
    def __init__(self, call: ToolCall, line: str, folder: str) -> None:
        super().__init__(call)
        self._script, self._folder = parse(line), folder
        self._needing_rules = [words for words in self._script.all if not is_filter(words)]

    def objection(self, has_denies: bool) -> Deny | Ask | None:
        script = self._script
        if why := dangers.forbidden(script):
            return Deny(f"{why}, which is never allowed.")
        if script.unclear and has_denies:
            why = english(script.unclear)
            return Deny(f"it cannot be held against the user's deny rules: {why}.")
        if why := dangers.destructive(script.all, self._folder):
            return Ask(tr("This can destroy work: {why}.", why=tr(why)), "destructive")
        if script.unclear:
            return Ask(tr("This cannot be checked: {why}.", why=script.unclear), "unclear")
        return None

    def only_reads(self) -> bool:
        return dangers.only_reads(self._script)

    def denied_by(self, rule: Rule) -> bool:
        return rule.pattern is None or any(map(rule.denies_command, self._script.all))

    def allowed_by(self, rules: Sequence[Rule]) -> bool:
        """Each of its commands needs a rule, and what destroys work needs one that says so."""
        if any(rule.pattern is None for rule in rules):
            return True
        usable = [rule for rule in rules if not (rule.is_exact and self._script.is_fed)]
        return self._is_plain() and all(
            any(self._allows(rule, words) for rule in usable) for words in self._needing_rules
        )

    def patterns(self) -> list[str | None]:
        if not self._is_plain() or self._script.is_fed:
            return []
        found = [self._pattern(words) for words in self._needing_rules]
        return [] if None in found else list(dict.fromkeys(found))

    def _allows(self, rule: Rule, words: Words) -> bool:
        says_so = rule.covers("destructive") or self._destroys(shlex.split(rule.pattern or ""))
        return rule.allows_command(words) and (says_so or not self._destroys(words))

    def _pattern(self, words: Words) -> str | None:
        if None in words:
            return None
        known = [literal(word or "") for word in words]
        kind = known[: (length := KIND_WORDS.get(known[0], 0))]
        is_kind = length == len(kind) > 0 and re.fullmatch(r"\w+( [a-z][a-z-]*)+", " ".join(kind))
        if is_kind and not (RUN_ANYTHING & set(kind) or self._destroys(words)):
            return shlex.join(kind)
        return f"{shlex.join(known)} {EXACT}"

    def _destroys(self, words: Words) -> bool:
        return dangers.destructive([words], self._folder) is not None

    def _is_plain(self) -> bool:
        """Whether its words tell all. After a `cd`, the same words destroy other files."""
        script = self._script
        moves = any(words[0] in ("cd", "pushd", "popd") for words in script.all)
        if moves and any(map(self._destroys, script.all)):
            return False
        return bool(self._needing_rules) and not (
            script.unclear or script.written or script.sets_variables
        )
