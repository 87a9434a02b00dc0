"""Asks the person at the terminal whether a call may run."""

import asyncio
import json
import os
import sys
import termios
from contextlib import suppress

from raven_kernel import Approval, ToolCall, Turn
from raven_terminal.screen import Screen


class TerminalApprover:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen

    async def approve(self, call: ToolCall, reason: str, turn: Turn) -> Approval | None:
        if (keyboard := _open_keyboard()) is None:
            return None
        try:
            self._screen.pause()
            self._screen.remark(f"{reason}\n{_in_full(call)}")
            # What was typed before the question is no answer to it.
            termios.tcflush(keyboard, termios.TCIFLUSH)
            print("Allow? [y/N, or say why not] ", end="", file=sys.stderr, flush=True)
            typed = await _read_line(keyboard)
        finally:
            os.close(keyboard)
        if typed.lower() in ("y", "yes"):
            return Approval(True)
        return Approval(False, "" if typed.lower() in ("n", "no") else typed)


def _open_keyboard() -> int | None:
    """The terminal, also when stdin is a pipe, if the question can be seen and answered there."""
    if not sys.stderr.isatty():
        return None
    with suppress(OSError):
        if os.tcgetpgrp(2) == os.getpgrp():
            return os.open(os.ttyname(2), os.O_RDONLY | os.O_NOCTTY)
    return None


def _in_full(call: ToolCall) -> str:
    lines = [f"  {call.name}"]
    for name, value in call.arguments.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        lines.append(f"    {name}: " + text.replace("\n", "\n    | "))
    return "\n".join(lines)


async def _read_line(keyboard: int) -> str:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(keyboard, ready.set)
    try:
        await ready.wait()
        return os.read(keyboard, 4096).decode(errors="replace").strip()
    finally:
        loop.remove_reader(keyboard)
