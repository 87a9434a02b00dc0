"""A ledger of every model call, and caps on what calls may spend."""

from raven_kernel import (
    ModelAnswered,
    ModelCalled,
    ModelFailed,
    SessionDeleted,
    SlashCommand,
    Turn,
    TurnStarted,
    phrase,
)
from raven_token_wise.spending.caps import Settings
from raven_token_wise.spending.service import SPENDING, Spending

__all__ = ["SLASH_COMMANDS", "SPENDING", "WATCHES", "Settings", "Spending"]


async def _usage(argument: str, turn: Turn) -> str:
    from raven_token_wise.spending.showing import in_chat

    return await in_chat(turn)


WATCHES = [TurnStarted, ModelAnswered, ModelFailed, ModelCalled, SessionDeleted]
SLASH_COMMANDS = [
    SlashCommand("usage", phrase("show what this session and today cost"), _usage, takes_text=True)
]
