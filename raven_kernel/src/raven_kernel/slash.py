"""`/commands`: answered at once, outside the conversation's queue and history."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from raven_kernel.language import phrase, tr
from raven_kernel.turns import Turn


@dataclass(frozen=True)
class SlashCommand:
    """`run(argument, turn)` gets the text after the name, and returns the reply.

    Without `takes_text`, the name followed by more words is an ordinary message. One that
    `expands` returns a message instead, which is then answered as if the person had typed it.
    """

    name: str
    help: str
    run: Callable[[str, Turn], Awaitable[str] | str]
    takes_text: bool = False
    expands: bool = False


async def _stop(argument: str, turn: Turn) -> str:
    stopped = await turn.raven.stop(turn.request.session)
    return tr("Stopped.") if stopped else tr("Nothing is running.")


async def _help(argument: str, turn: Turn) -> str:
    commands = sorted(turn.raven.slash_commands.items())
    return "\n".join(f"- /{name}: {tr(command.help)}" for name, command in commands)


BUILT_IN = (
    SlashCommand("stop", phrase("stop the running turn"), _stop),
    SlashCommand("help", phrase("list the commands"), _help),
)
