"""The plain chat: a line editor with history, and one turn for each message."""

import signal
import sys

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.output import create_output

from raven_kernel import ConfigError, Raven, SlashCommand, Turn, open_private, phrase, tr
from raven_terminal.oneshot import explain_ending, run_until_stopped
from raven_terminal.prompt import Prompt
from raven_terminal.screen import Screen

GREETING = phrase("Ctrl-C stops a turn, Ctrl-D leaves, Alt-Enter adds a line, /help lists more.")


async def chat(raven: Raven, screen: Screen, session: str | None, attached: Prompt) -> int:
    """`attached` goes with the first message."""
    leaving = False

    async def new(argument: str, turn: Turn) -> str:
        nonlocal session
        session = None
        return tr("Started a new session.")

    async def leave(argument: str, turn: Turn) -> str:
        nonlocal leaving
        leaving = True
        return ""

    for command in (
        SlashCommand("new", phrase("start a new session"), new),
        SlashCommand("exit", phrase("leave"), leave),
    ):
        raven.slash_commands.setdefault(command.name, command)
    editor = _editor(raven)
    screen.remark(tr("Raven in {workspace}", workspace=raven.workspace))
    screen.remark(tr(GREETING))
    while not leaving:
        try:
            typed = await editor.prompt_async("> ")
        except KeyboardInterrupt:
            continue
        except EOFError:
            break
        if not typed.strip():
            continue
        extra = Prompt()
        if typed.split()[0] not in (f"/{name}" for name in raven.slash_commands):
            extra, attached = attached, extra
        text = "\n\n".join(filter(None, [typed, extra.text]))
        request = raven.request(text, session=session, images=extra.images)
        session = request.session
        try:
            reply, stopped_by = await run_until_stopped(raven, request)
        except ConfigError as error:
            screen.remark(tr("Error: {message}", message=error))
            continue
        screen.answer(reply)
        explain_ending(screen, reply)
        if stopped_by and stopped_by != signal.SIGINT:
            return 128 + stopped_by
    return 0


def _editor(raven: Raven) -> PromptSession[str]:
    history = raven.home / "chat_history"
    open_private(history, "ab").close()
    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    return PromptSession(
        history=FileHistory(history),
        completer=WordCompleter([f"/{name}" for name in raven.slash_commands], sentence=True),
        complete_while_typing=False,
        key_bindings=keys,
        output=create_output(sys.stderr),
    )
