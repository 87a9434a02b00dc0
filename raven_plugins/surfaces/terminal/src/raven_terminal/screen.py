"""Plain output: progress on stderr, and the answer, or the events, on stdout."""

import json
import sys
import time
from contextlib import suppress
from typing import Any, TextIO

from pydantic_core import to_jsonable_python

from raven_kernel import (
    Event,
    Notice,
    RavenError,
    Reply,
    ToolCall,
    ToolFinished,
    ToolProgress,
    ToolStarted,
    Turn,
    TurnEnded,
    phrase,
    tr,
    visible,
)

LINE = 160
PROGRESS_SECONDS = 1
# A result is the model's, and so is English. These are the ones that a person brings about.
ENDINGS = (phrase("Denied: the user said no."), phrase("The call was cancelled."))


class Screen:
    def __init__(self, out: TextIO) -> None:
        self.out = out
        self._next_progress = 0.0

    def watch(self, event: Event, turn: Turn | None) -> None:
        match event:
            case Notice():
                self.remark(event.text)
            case ToolStarted(call):
                self.remark(f"• {_one_line(_summary(call))}")
            case ToolProgress(_, text, fraction) if time.monotonic() >= self._next_progress:
                self._next_progress = time.monotonic() + PROGRESS_SECONDS
                self.remark(_one_line(f"  {'' if fraction is None else f'{fraction:.0%} '}{text}"))
            case TurnEnded(reply):
                for file in reply.files:
                    self.remark(tr("File: {path}", path=file.path))
            case ToolFinished(call, result) if result.status != "ok":
                last = result.text.strip().rpartition("\n")[2]
                self.remark(_one_line(f"  {call.name}: {tr(last) if last in ENDINGS else last}"))

    def remark(self, text: str) -> None:
        with suppress(OSError):
            sys.stderr.write(visible(text) + "\n")

    def pause(self) -> None:
        """Leave the terminal alone until the next event, since somebody is about to type."""

    def answer(self, reply: Reply) -> None:
        if reply.text:
            self._write(reply.text.removesuffix("\n"))

    def data(self, value: Any, indent: int | None = None) -> None:
        plain = to_jsonable_python(value, fallback=str)
        self._write(json.dumps(plain, indent=indent, ensure_ascii=False))

    def _write(self, line: str) -> None:
        try:
            print(line, file=self.out, flush=True)
        except BrokenPipeError:
            return  # a reader that has had enough, such as `head`
        except OSError as error:
            raise RavenError(tr("Cannot write to stdout: {why}.", why=error.strerror)) from None


class EventLines(Screen):
    def watch(self, event: Event, turn: Turn | None) -> None:
        fields = to_jsonable_python(event, fallback=str)
        self.data({"type": event.type, "trace": turn and turn.request.id, **fields})

    def answer(self, reply: Reply) -> None:
        """It was in the last event."""


def _summary(call: ToolCall) -> str:
    first = next(iter(call.arguments.values()), "")
    return f"{call.name} {first if isinstance(first, str) else json.dumps(first)}"


def _one_line(text: str) -> str:
    line = text[: LINE + 1].replace("\n", " ").rstrip()
    return line if len(text) <= LINE else f"{line[: LINE - 1]}…"
