"""`/commands`: answered at once, outside the conversation's queue and history."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from raven_kernel.turns import Turn


@dataclass(frozen=True)
class SlashCommand:
    """`run(argument, turn)` gets the text after the name, and returns the reply.

    Without `takes_text`, the name followed by more words is an ordinary message.
    """

    name: str
    help: str
    run: Callable[[str, Turn], Awaitable[str] | str]
    takes_text: bool = False


async def _stop(argument: str, turn: Turn) -> str:
    return "Stopped." if await turn.raven.stop(turn.request.session) else "Nothing is running."


async def _help(argument: str, turn: Turn) -> str:
    commands = sorted(turn.raven.slash_commands.items())
    return "\n".join(f"- /{name}: {command.help}" for name, command in commands)


BUILT_IN = (
    SlashCommand("stop", "stop the running turn", _stop),
    SlashCommand("help", "list the commands", _help),
)
