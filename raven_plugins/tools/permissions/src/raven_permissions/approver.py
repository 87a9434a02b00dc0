"""The bottom of the waterfall: the user's allows and grants, the judge, then a person."""

import json
from collections.abc import Sequence

from raven_broker import BROKER, Question
from raven_kernel import Approval, Ask, ToolCall, Turn, in_thread, tr
from raven_permissions.judge import JUDGED_SCOPES, judge
from raven_permissions.rules import SHELL, Rule, literal
from raven_permissions.settings import Settings
from raven_permissions.store import Entry, editing, rules_for
from raven_permissions.subjects import Subject, subject_of

# These are about the call itself, so any rule for it answers them. Other rights must be named.
OF_THE_CALL = {"mode", "tool", "host", "destructive", "unclear"}
ONCE, SESSION = 0, 1


class Waterfall:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def approve(self, call: ToolCall, asks: Sequence[Ask], turn: Turn) -> Approval | None:
        subject = subject_of(call, turn)
        if standing_reason(subject, asks, turn, self._settings):
            return Approval(True)
        # The reasons are part of the key: the same words may come to mean another file.
        essence = call.arguments
        if call.name == SHELL:
            essence = {
                name: value for name, value in essence.items() if value and name != "timeout"
            }
        key = json.dumps([call.name, essence, [ask.reason for ask in asks]], sort_keys=True)
        decided: dict[str, Approval | None] = turn.state.setdefault("permissions.decided", {})
        if key not in decided:
            decided[key] = await self._judged(call, asks, turn) or await self._asked(
                subject, asks, turn
            )
        return decided[key]

    async def _judged(self, call: ToolCall, asks: Sequence[Ask], turn: Turn) -> Approval | None:
        if turn.request.rights.mode == "smart" and all(a.scope in JUDGED_SCOPES for a in asks):
            return Approval(True) if await judge(call, asks, turn, self._settings.judge) else None
        return None

    async def _asked(self, subject: Subject, asks: Sequence[Ask], turn: Turn) -> Approval | None:
        if (broker := turn.raven.find(BROKER)) is None:
            return None
        call = subject.call
        scopes = tuple(map(literal, further_scopes(asks)))
        rules = [Rule(literal(call.name), pattern, scopes) for pattern in subject.patterns()]
        # Only what reads back as the same rule is stored.
        rules = rules if all(_reads_back(rule) for rule in rules) else []
        named = ", ".join(map(str, rules))
        lasting = (
            tr("Yes, for this session: {rules}", rules=named),
            tr("Yes, always in this workspace: {rules}", rules=named),
        )
        previews = await turn.raven.hooks.collect("preview_tool_call", str, call=call, turn=turn)
        question = Question(
            kind="approval",
            text=tr(
                "Allow {tool}? {reasons}",
                tool=call.name,
                reasons=" ".join(dict.fromkeys(ask.reason for ask in asks)),
            ),
            detail=previews[0] if previews else _arguments(call),
            choices=(tr("Yes, once"), *(lasting if rules else ()), tr("No")),
            seconds=self._settings.seconds,
        )
        if (answer := await broker.ask(question, turn)) is None:
            return None
        if answer.expired:
            return Approval(False, "They did not answer in time.")
        if answer.choice is None or not 0 <= answer.choice < len(question.choices) - 1:
            return Approval(False, answer.text)
        if answer.choice != ONCE:
            session = turn.request.session if answer.choice == SESSION else None
            await in_thread(_grant, rules, turn, session)
        return Approval(True)


def further_scopes(asks: Sequence[Ask]) -> list[str]:
    return sorted({ask.scope for ask in asks} - OF_THE_CALL)


def standing_reason(
    subject: Subject, asks: Sequence[Ask], turn: Turn, settings: Settings
) -> str | None:
    """Why nobody need be asked, if that is so."""
    scopes = further_scopes(asks)
    rules = [
        rule
        for rule in rules_for("allow", turn, settings)
        if rule.names(subject.call.name) and all(map(rule.covers, scopes))
    ]
    if rules and subject.allowed_by(rules):
        return tr("The user's rules allow it.")
    if {ask.scope for ask in asks} == {"mode"} and subject.only_reads():
        return tr("It only reads, in the sandbox.")
    return None


def _reads_back(rule: Rule) -> bool:
    try:
        return Rule.parse(str(rule)) == rule
    except ValueError:
        return False


def _grant(rules: Sequence[Rule], turn: Turn, session: str | None) -> None:
    with editing(turn.raven.home) as entries:
        entries += [Entry("allow", rule, str(turn.workspace), session) for rule in rules]


def _arguments(call: ToolCall) -> str:
    lines = []
    for name, value in call.arguments.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        lines.append(f"{name}: " + text.replace("\n", "\n| "))
    return "\n".join(lines)
