"""The top of the waterfall, which holds in every mode and with every executor."""

from raven_kernel import Ask, Deny, ToolCall, Turn
from raven_permissions.rules import SHELL
from raven_permissions.settings import Settings
from raven_permissions.store import rules_for
from raven_permissions.subjects import CommandSubject, subject_of


def objection(call: ToolCall, turn: Turn, settings: Settings) -> Deny | Ask | None:
    denies = [rule for rule in rules_for("deny", turn, settings) if rule.names(call.name)]
    if not denies and call.name != SHELL:
        return None
    subject = subject_of(call, turn)
    for rule in denies:
        if subject.denied_by(rule):
            return Deny(f"the user's rule {rule} forbids it.")
    if not isinstance(subject, CommandSubject):
        return None

    from raven_permissions.dangers import destructive, forbidden

    script = subject.script
    if why := forbidden(script):
        return Deny(f"{why}, which is never allowed.")
    if script.unclear and denies:
        return Deny(
            f"it cannot be held against the user's deny rules: {script.unclear}. Spell it out."
        )
    if why := destructive(script.all):
        return Ask(f"This can destroy work: {why}.", "destructive")
    if script.unclear:
        return Ask(f"This cannot be checked: {script.unclear}.", "unclear")
    return None
