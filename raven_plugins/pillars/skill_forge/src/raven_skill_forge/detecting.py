"""Reads a finished turn, with no model."""

import json
import re
from datetime import datetime
from itertools import takewhile
from typing import get_args

from raven_kernel import Actor, ErrorKind, Message, Origin, Reply, ToolCall, Turn
from raven_skill_forge.evidence import Case, Outcome, Sighting, Verdict
from raven_skill_forge.privacy import excerpt

NAME = "skill_forge"
LOOKUPS = {"find_skill", "read_skill", "tool_search"}
# These carry what is known about a person, and are no part of a method.
PERSONAL_TOOLS = {"remember", "recall", "forget", "archive_search", "archive_fetch"}
NOT_THE_SKILLS_FAULT = {*get_args(ErrorKind), "config", "internal"}
REQUEST_WIDTH, ARGUMENT_WIDTH, STEPS_KEPT, ERRORS_KEPT = 400, 160, 12, 3
OPENING, MAX_TYPED = 200, 2000
CORRECTION = (
    r"(?i)^\W*(wrong\b|incorrect\b|not (like that|quite|what i)|(undo|revert|redo) (that|it|this)\b"
    r"|no(pe)?\W+(i (said|meant|asked|wanted|told)|you (should|need|have to)|not (that|this|like)"
    r"|use|don'?t use|it should|that should)\b)"
    r"|\b(that|this|it)('s| is| was| looks)( still| all| just)? "
    r"(wrong|incorrect|broken|not (right|correct|working|what i|how))\b"
    r"|(?<!if )(?<!when )\b(that|this|it|still) (did|does)(n'?t| not) work"
    r"|\b(that|it|still) (failed|fails)\W*$|\bthat(?: i|')sn'?t (right|what i)\b"
    r"|(?<!if )\byou (forgot|missed|broke|skipped|got it wrong|(used|did|picked) the wrong"
    r"|should(n'?t| not)? have)\b"
    r"|^\W*(不对(?![称外比齐])|错了|不是这样|不行(?!的话|就)|重来|重做)"
    r"|(?<![没有])[搞弄做写算用]错了|(还是|结果|这个?|这样)(不对(?![称外比齐])|不行|报错|失败|是错的)"
    r"|不是我(想?要|说)的|你(忘了|漏了|漏掉)"
)


def is_stranger(actor: Actor) -> bool:
    return actor.role != "owner" or not actor.private


def is_correction(text: str) -> bool:
    return bool(re.search(CORRECTION, text[:OPENING].replace("\u2019", "'")))


def sighting_of(turn: Turn, reply: Reply, at: datetime, min_steps: int) -> Sighting:
    request, reads = turn.request, turn.state.get(NAME, {})
    seen = Sighting(turn=request.id, session=request.session, at=at, reads=reads)
    is_guest, is_asked = request.actor.role != "owner", request.origin == Origin.USER
    # What a guest says in private is not for others, and a guest's word cannot sink a skill.
    if is_guest and (request.actor.private or reads):
        return seen
    if is_asked and is_correction(_typed(request.text)):
        if not is_guest and (earlier := _turn_before(turn)):
            seen.correction = Verdict(
                turn=earlier,
                witness="correction",
                outcome="fail",
                why=excerpt(request.text, REQUEST_WIDTH, turn.raven, turn.workspace),
                untrusted=_is_untrusted(turn),
            )
        is_asked = False  # it does not say what the task is
    if reads or (is_asked and len(turn.tool_calls) >= min_steps):
        case, done = _case_of(turn, reply, at)
        if reads or (done >= min_steps and case.outcome == "pass"):
            seen.case = case
    return seen


def _case_of(turn: Turn, reply: Reply, at: datetime) -> tuple[Case, int]:
    """With the number of steps that worked."""

    def short(text: str, width: int = ARGUMENT_WIDTH) -> str:
        return excerpt(text, width, turn.raven, turn.workspace)

    def spelled(call: ToolCall) -> str:
        arguments = {
            key: short(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
            for key, value in call.arguments.items()
        }
        line = json.dumps(arguments, ensure_ascii=False)
        return f"{call.wire_name} {short(line, 2 * ARGUMENT_WIDTH)}"

    own = _own_messages(turn)
    results = {each.call_id: each for each in own if each.role == "tool"}
    unwrap = turn.raven.tools.toolset(turn.request.rights).unwrap
    calls = [unwrap(call) for each in own for call in each.calls if call.id in results]
    if turn.state.get(NAME):
        # What went wrong before the skill was read is not its doing.
        calls = calls[next((n for n, c in enumerate(calls) if c.name == "read_skill"), 0) :]
    calls = [call for call in calls if call.name not in LOOKUPS | PERSONAL_TOOLS]
    worked = [call for call in calls if results[call.id].status == "ok"]
    failed = [call for call in calls if results[call.id].status == "error"]
    ended_badly = bool(failed) and failed[-1] is calls[-1]
    stumbled = len(failed) > 1 and bool(turn.state.get(NAME))
    errors = [f"{spelled(c)} -> {short(results[c.id].text)}" for c in failed[-ERRORS_KEPT:]]
    if reply.error:
        errors.append(short(reply.error))
    if len(shown := worked) > STEPS_KEPT:
        shown = worked[: STEPS_KEPT // 2] + worked[-STEPS_KEPT // 2 :]
    case = Case(
        turn=turn.request.id,
        verdicts={"turn": _outcome(reply, ended_badly or stumbled)},
        session=turn.request.session,
        workspace=turn.workspace,
        at=at,
        request=short(_typed(turn.request.text), REQUEST_WIDTH),
        steps=[spelled(call) for call in shown],
        errors=errors,
        untrusted=_is_untrusted(turn),
        used=list(turn.state.get(NAME, {})),
    )
    return case, len(worked)


def _outcome(reply: Reply, had_errors: bool) -> Outcome:
    if reply.status == "answered":
        return "fail" if had_errors else "pass"
    is_own_fault = reply.status == "failed" and reply.error_kind not in NOT_THE_SKILLS_FAULT
    return "fail" if is_own_fault else "infra"


def _own_messages(turn: Turn) -> list[Message]:
    newest = reversed(turn.session.messages)
    return list(takewhile(lambda each: each.turn == turn.request.id, newest))[::-1]


def _turn_before(turn: Turn) -> str:
    turns = (each.turn for each in reversed(turn.session.messages))
    return next((each for each in turns if each != turn.request.id), "")


def _is_untrusted(turn: Turn) -> bool:
    if turn.untrusted or is_stranger(turn.request.actor) or NAME in turn.session.notes:
        return True
    return any(map(_may_hold_a_strangers_text, turn.session.messages))


def _may_hold_a_strangers_text(message: Message) -> bool:
    """What is piped, pasted or attached has no mark; a recalled note has one in the context."""
    if message.untrusted or "untrusted" in message.context:
        return True
    text = message.text.strip() if message.role == "user" else ""
    has_more = len(text) > MAX_TYPED or "\n\n" in text or text.startswith("<attachment ")
    return has_more or (message.role == "user" and bool(message.images))


def _typed(text: str) -> str:
    """Piped input and attachments follow a blank line, and do not say what the task is."""
    return text.strip().partition("\n\n")[0]
