"""The top of the waterfall, which holds in every mode and with every executor."""

from raven_kernel import Ask, Deny, Raven, Rights, ToolCall, Turn, suggest, tr
from raven_permissions.rules import SHELL, Rule
from raven_permissions.settings import Settings
from raven_permissions.store import rules_for
from raven_permissions.subjects import subject_of


def objection(call: ToolCall, turn: Turn, settings: Settings) -> Deny | Ask | None:
    denies = [rule for rule in rules_for("deny", turn, settings) if rule.names(call.name)]
    if not denies and call.name != SHELL:
        return None
    subject = subject_of(call, turn)
    for rule in denies:
        if subject.denied_by(rule):
            return Deny(f"the user's rule {rule} forbids it.")
    return subject.objection(has_denies=bool(denies))


def names_no_tool(rule: Rule, raven: Raven) -> str | None:
    """A rule such as `rm` looks like protection and is none. Servers' tools come and go."""
    names = [tool.name for tool in raven.tools.toolset(Rights()).tools]
    if any(map(rule.names, names)) or rule.tool.startswith(("mcp_", "browser_", "web_")):
        return None
    return tr(
        "The rule {rule} names no tool. For a command, write exec({command}). {hint}",
        rule=rule,
        command=rule.pattern or rule.tool,
        hint=suggest(rule.tool, names),
    )
