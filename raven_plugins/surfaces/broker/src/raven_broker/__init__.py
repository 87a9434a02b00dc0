"""The `broker` plugin: the one way by which questions and approvals reach a person."""

import asyncio
from dataclasses import dataclass
from typing import Literal, Protocol

from raven_kernel import Origin, Service, Turn, hookimpl

__all__ = ["BROKER", "Answer", "Broker", "Question", "Respondent"]


@dataclass(frozen=True, kw_only=True)
class Question:
    """`detail` is shown as it is: a command, or a diff. A person may always answer in words."""

    text: str
    detail: str = ""
    choices: tuple[str, ...] = ()
    recommended: int | None = None
    seconds: float = 600
    kind: Literal["question", "approval"] = "question"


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
