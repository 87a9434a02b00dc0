"""The `broker` plugin: the one way by which questions and approvals reach a person."""

import asyncio
from dataclasses import dataclass
from typing import Literal, Protocol
from unicodedata import normalize

from raven_kernel import Origin, Service, Turn, hookimpl

__all__ = ["BROKER", "Answer", "Broker", "Question", "Respondent"]

YES = ("y", "yes", "是", "是的", "好", "好的", "可以", "同意", "允许")
NO = ("n", "no", "否", "不", "不要", "不行", "不可以", "不同意", "不允许", "拒绝")


@dataclass(frozen=True, kw_only=True)
class Question:
    """`detail` is shown as it is: a command, or a diff. A person may always answer in words."""

    text: str
    detail: str = ""
    choices: tuple[str, ...] = ()
    recommended: int | None = None
    seconds: float = 600
    kind: Literal["question", "approval"] = "question"

    def understand(self, typed: str) -> "Answer":
        """What a person means by a line. To an approval, a plain no gives an empty answer."""
        numbers = [str(index + 1) for index in range(len(self.choices))]
        if self.kind == "approval":
            # A Chinese keyboard may type wide letters and digits, and a full stop of its own.
            word = normalize("NFKC", typed).lower().rstrip("。")
            if word in YES:
                return Answer(0)
            if word in numbers:
                return Answer(int(word) - 1)
            return Answer(text="" if word in NO else typed)
        # A choice that is itself a number wins over the number of another.
        if typed in self.choices:
            return Answer(self.choices.index(typed))
        first, _, note = typed.partition(":")
        if first in numbers and not note[:1].isdigit():
            return Answer(int(first) - 1, note.strip())
        return Answer(text=typed) if typed else Answer(self.recommended)


@dataclass(frozen=True)
class Answer:
    """`choice` is an index into the choices; `text` is the person's own words, or their note."""

    choice: int | None = None
    text: str = ""
    expired: bool = False


class Respondent(Protocol):
    async def ask(self, question: Question, turn: Turn) -> Answer | None:
        """Put the question to the turn's person. `None` if nobody is there."""


class Broker:
    def __init__(self) -> None:
        self._respondents: dict[str, Respondent] = {}

    def attach(self, respondent: Respondent, channel: str = "") -> None:
        """It gets the questions of the turns whose actor is on that channel."""
        self._respondents[channel] = respondent

    async def ask(self, question: Question, turn: Turn) -> Answer | None:
        """`None`, at once, if nobody is there. The wait counts against no tool's time limit."""
        request = turn.request
        respondent = self._respondents.get(request.actor.channel)
        may_approve = question.kind != "approval" or request.actor.role == "owner"
        if respondent is None or request.origin != Origin.USER or not may_approve:
            return None
        async with turn.waiting_for_a_person():
            try:
                async with asyncio.timeout(question.seconds):
                    return await respondent.ask(question, turn)
            except TimeoutError:
                return Answer(expired=True)


BROKER = Service[Broker]("broker")
provides_default = [BROKER]


@hookimpl
async def register_services() -> dict[object, object]:
    return {BROKER: Broker()}
