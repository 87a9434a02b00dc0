"""Questions and approvals that wait for an answer. They outlive a reload, as their turns do."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

from raven_broker import Answer, Question
from raven_channels import Letter, escaped, fenced
from raven_gateway.specs import Handled
from raven_gateway.wording import outbound
from raven_kernel import Actor, Event, RavenError, Turn, new_id, tr, visible

if TYPE_CHECKING:
    from raven_gateway.service import Gateway

LAST_ANSWER = "gateway.last_answer"
# A yes that comes sooner after the last answer is that one sent twice.
TIME_TO_READ = timedelta(seconds=2)
BEFORE_A_REASON = re.compile(r"[,.:;!\n，。：；！]|\s(?=because\b)", re.IGNORECASE)


@dataclass(frozen=True)
class QuestionAsked(Event):
    id: str
    question: Question


@dataclass(frozen=True)
class QuestionClosed(Event):
    id: str


@dataclass
class Pending:
    """Whoever sets the result of `answer` has answered it."""

    id: str
    question: Question
    turn: Turn
    answer: asyncio.Future[Answer]
    shown: str = ""
    reminded: bool = False


class Questions:
    """The broker's respondent for every channel. A plugin may attach it to one of its own."""

    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self.pending: dict[str, Pending] = {}

    async def ask(self, question: Question, turn: Turn) -> Answer | None:
        gateway, actor = self._gateway, turn.request.actor
        pending = Pending(new_id(), question, turn, asyncio.get_running_loop().create_future())
        try:
            if line := gateway.lines.get(actor.channel):
                pending.shown = _in_full(question, gateway.masked)
                if question.kind != "approval":  # what is approved must be what was shown
                    pending.shown = await outbound(pending.shown, turn)
                await line.leave_preview(turn.request.id)
                await gateway.post(actor.channel, Letter(actor.chat, pending.id, pending.shown))
            self.pending[pending.id] = pending
            gateway.hear(QuestionAsked(pending.id, question), turn)
            return await pending.answer
        except asyncio.CancelledError:
            if line and not turn.control.stopped:
                with suppress(RavenError):
                    await gateway.say(actor.channel, actor.chat, _lapsed(question))
            raise
        finally:
            if self.pending.pop(pending.id, None):
                gateway.hear(QuestionClosed(pending.id), turn)

    def waits_for(self, actor: Actor) -> Pending | None:
        """Only the person who was asked can answer, and only in that chat."""
        open_ones = (each for each in self.pending.values() if not each.answer.done())
        return next((each for each in open_ones if each.turn.request.actor == actor), None)

    async def take_answer(self, actor: Actor, text: str, aside: bool = False) -> Handled | None:
        """`None` if the text is an ordinary message, as all are until the question has arrived.

        What is said `aside`, to a group at large, must be a plain answer, and gets one reminder.
        """
        pending, line = self.waits_for(actor), self._gateway.lines.get(actor.channel)
        if not (pending and line and text.strip()):
            return None
        question, typed = pending.question, text.strip()
        if self._gateway.raven.command_in(typed):
            return None
        # A yes that was meant for the last request must not grant one that nobody has seen.
        if await self._gateway.mailbox.holds(actor.channel, actor.chat, pending.id):
            return None
        if pending.answer.done():
            return None
        now, state = self._gateway.clock.now(), pending.turn.state
        if question.kind == "approval":
            is_echo = LAST_ANSWER in state and abs(now - state[LAST_ANSWER]) < TIME_TO_READ
            answer = _verdict(question, typed, may_choose=not is_echo)
        else:
            answer = question.understand(typed)
        if aside and (pending.reminded if answer is None else _is_chatter(answer, question)):
            return None
        if answer is None:
            pending.reminded = True
            return Handled(f"{tr('This still waits for your answer.')}\n\n{pending.shown}")
        state[LAST_ANSWER] = now
        pending.answer.set_result(answer)
        return Handled()


def _verdict(question: Question, typed: str, may_choose: bool) -> Answer | None:
    """A no may have a reason. A yes stands alone, since what follows it may be a condition."""
    if (whole := question.understand(typed.rstrip(".!！"))).choice is not None:
        return whole if may_choose else None
    word, *why = BEFORE_A_REASON.split(typed, maxsplit=1)
    is_no = word.strip() and question.understand(word.strip()) == Answer()
    return Answer(text="".join(why).strip()) if is_no else None


def _is_chatter(answer: Answer, question: Question) -> bool:
    return question.kind == "question" and answer.choice is None


def _in_full(question: Question, mask: Callable[[str], str]) -> str:
    def plain(text: str) -> str:
        """Masked first, since an escaped secret would not be found."""
        return escaped(visible(mask(text)))

    choices = (
        f"{index + 1}. {plain(choice)}{tr(' (recommended)') * (index == question.recommended)}"
        for index, choice in enumerate(question.choices)
    )
    if question.kind == "approval":
        hint = tr("Answer with a number, yes or no. A reason may follow: `no, because …`")
    else:
        hint = tr("Answer with a number, or in your own words.") * bool(question.choices)
    detail = question.detail and fenced(visible(mask(question.detail)))
    return "\n\n".join(filter(None, [plain(question.text), detail, "\n".join(choices), hint]))


def _lapsed(question: Question) -> str:
    if question.kind == "approval":
        return tr("The request has expired, which counts as a no.")
    return tr("The question has expired.")
