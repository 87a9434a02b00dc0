"""A history as people count it: the messages of the user and the model, each with its results."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from raven_kernel import CallStarted, Message, Session, ToolCall, phrase, tr

SPEAKERS = {"user": phrase("User"), "assistant": phrase("Raven")}


@dataclass
class Step:
    number: int
    message: Message
    results: dict[str | None, Message] = field(default_factory=dict)

    @property
    def speaker(self) -> str:
        return tr(SPEAKERS[self.message.role])

    def calls(self) -> Iterator[tuple[ToolCall, Message | None]]:
        return ((call, self.results.get(call.id)) for call in self.message.calls)


def steps_of(messages: Sequence[Message]) -> list[Step]:
    steps: list[Step] = []
    for message in messages:
        if message.role != "tool":
            steps.append(Step(len(steps) + 1, message))
        elif steps:
            steps[-1].results[message.call_id] = message
    return steps


def messages_of(steps: Sequence[Step]) -> list[Message]:
    return [each for step in steps for each in (step.message, *step.results.values())]


def finished_history(steps: Sequence[Step]) -> list[Message]:
    """With a result for every call. One that has none yet may be running at this moment."""
    session = Session("", messages_of(steps))
    for call_id in session.open_calls:
        session.apply(CallStarted(call_id))
    for result in session.stand_in_results("interrupted"):
        session.apply(result)
    return session.messages


def arguments_of(call: ToolCall, indent: int | None = None) -> str:
    return json.dumps(call.arguments, ensure_ascii=False, indent=indent, default=str)
