"""The `ask_user` plugin: the model puts questions to the user, and always gets an answer back."""

import time
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field

from raven_broker import BROKER, Answer, Question
from raven_kernel import ToolError, Turn, hookimpl, tool

MAX_QUESTIONS = 8
MAX_CHOICES = 9

requires = [BROKER]


class Settings(BaseModel):
    seconds: float = Field(600, gt=0)


class Item(BaseModel, extra="forbid"):
    question: str
    choices: list[str] = Field(default_factory=list)
    recommended: str | None = None


def _from_text(item: object) -> object:
    return {"question": item} if isinstance(item, str) else item


@tool(load="always", read_only=True)
async def ask_user(
    settings: Settings, turn: Turn, questions: list[Annotated[Item, BeforeValidator(_from_text)]]
) -> str:
    """Ask the user, when only they can decide. recommended is used if they do not answer."""
    if not 0 < len(questions) <= MAX_QUESTIONS:
        raise ToolError(f"Ask 1 to {MAX_QUESTIONS} questions at a time.")
    for item in questions:
        if len(item.choices) > MAX_CHOICES:
            raise ToolError(f"A question may have {MAX_CHOICES} choices at most.")
        if item.choices and item.recommended not in (None, *item.choices):
            raise ToolError("recommended must be one of the choices, word for word.")

    deadline, lines = time.monotonic() + settings.seconds, []
    for number, item in enumerate(questions, 1):
        answer: Answer | None = Answer(expired=True)
        if (left := deadline - time.monotonic()) > 0:
            place = f"({number}/{len(questions)}) " if len(questions) > 1 else ""
            answer = await turn.raven.service(BROKER).ask(_question(item, place, left), turn)
        lines.append(f"{item.question}\n-> {_in_words(item, answer)}")
    return "\n".join(lines)


def _question(item: Item, place: str, seconds: float) -> Question:
    choices = tuple(item.choices or filter(None, [item.recommended]))
    recommended = choices.index(item.recommended) if item.recommended else None
    return Question(
        text=place + item.question, choices=choices, recommended=recommended, seconds=seconds
    )


def _in_words(item: Item, answer: Answer | None) -> str:
    if answer and answer.choice is not None:
        chosen = _question(item, "", 0).choices[answer.choice]
        return f"{chosen} (their note: {answer.text})" if answer.text else chosen
    if answer and answer.text:
        return answer.text
    why = "Nobody is there" if answer is None else "Time ran out" if answer.expired else "Skipped"
    if item.recommended:
        return f"{why}, so this is the default and not the user's word: {item.recommended}"
    return f"{why}. Use your judgement, and say what you assumed."


@hookimpl
async def register_tools() -> list[object]:
    return [ask_user]
