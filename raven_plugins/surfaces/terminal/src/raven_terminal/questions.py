"""Puts the broker's questions and approvals to the person at the terminal."""

import asyncio
import os
import sys
import termios
from contextlib import suppress

from raven_broker import Answer, Question
from raven_kernel import Turn, tr
from raven_terminal.screen import Screen


class Keyboard:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen

    async def ask(self, question: Question, turn: Turn) -> Answer | None:
        if (keyboard := _open_keyboard()) is None:
            return None
        try:
            self._screen.pause()
            self._screen.remark(_in_full(question))
            # What was typed before the question is no answer to it.
            termios.tcflush(keyboard, termios.TCIFLUSH)
            print(_hint(question), end=" ", file=sys.stderr, flush=True)
            line = await _read_line(keyboard)
            return question.understand(line.strip()) if line else Answer()  # Ctrl-D skips it
        except asyncio.CancelledError:
            print(file=sys.stderr)
            raise
        finally:
            os.close(keyboard)


def _open_keyboard() -> int | None:
    """The terminal, also when stdin is a pipe, if the question can be seen and answered there."""
    if not sys.stderr.isatty():
        return None
    with suppress(OSError):
        if os.tcgetpgrp(2) == os.getpgrp():
            return os.open(os.ttyname(2), os.O_RDONLY | os.O_NOCTTY)
    return None


def _in_full(question: Question) -> str:
    choices = (
        f"  {index + 1}. {choice}{tr(' (recommended)') * (index == question.recommended)}"
        for index, choice in enumerate(question.choices)
    )
    detail = "\n".join(f"    {line}" for line in question.detail.split("\n")) * bool(
        question.detail
    )
    return "\n".join(filter(None, [question.text, detail, *choices]))


def _hint(question: Question) -> str:
    if question.kind == "approval":
        return tr("A number, y, or why not; Enter is no:")
    if not question.choices:
        return tr("Your answer:")
    if question.recommended is None:
        return tr("A number or your own words:")
    return tr("A number or your own words; Enter takes the recommended one:")


async def _read_line(keyboard: int) -> str:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(keyboard, ready.set)
    try:
        await ready.wait()
        return os.read(keyboard, 4096).decode(errors="replace")
    finally:
        loop.remove_reader(keyboard)
