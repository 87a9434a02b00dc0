"""The `access` plugin: who may talk to the gateway, and with what rights.

A one-shot loads this too, so all else is imported when a gateway needs it.
"""

from dataclasses import replace

from raven_access.settings import Settings
from raven_gateway import GATEWAY, Admitted, Handled
from raven_kernel import (
    Ask,
    Deny,
    Finding,
    Incoming,
    ModelRequest,
    Raven,
    SlashCommand,
    ToolCall,
    Turn,
    TurnEnded,
    TurnRequest,
    TurnStarted,
    hookimpl,
    phrase,
    tr,
)

__all__ = ["Settings"]

requires = ["gateway"]
watches = [TurnStarted, TurnEnded]


@hookimpl(trylast=True)  # a channel that vouches for its callers itself comes first
async def admit_message(
    channel: str, message: Incoming, raven: Raven, settings: Settings
) -> Admitted | Handled | None:
    from raven_access.admission import Admission

    return await Admission(channel, message, raven, settings).decide()


@hookimpl
async def is_still_admitted(
    account: str, request: TurnRequest, raven: Raven, settings: Settings
) -> bool:
    from raven_access.roster import load

    roster, actor = load(raven.home), request.actor
    chat = f"{actor.channel}:{actor.chat}"
    is_open = (
        chat not in roster.blocked if actor.private else chat in roster.allowed_groups(settings)
    )
    # A guest who has become the owner loses nothing by it.
    return is_open and roster.role_of(account, settings) in (actor.role, "owner")


@hookimpl
async def register_slash_commands(raven: Raven) -> list[SlashCommand]:
    """They need the sender's account, so a chat's are answered at admission."""

    async def elsewhere(argument: str, turn: Turn) -> str:
        return tr("Accounts are linked and unlinked only in a private chat.")

    commands = [
        SlashCommand("link", phrase("link another account of yours"), elsewhere, takes_text=True),
        SlashCommand("unlink", phrase("end this account's link"), elsewhere),
    ]
    return commands if raven.find(GATEWAY) else []


@hookimpl
async def register_tools(raven: Raven) -> list[object]:
    if not raven.find(GATEWAY):
        return []
    from raven_access.messaging import message

    return [message]


@hookimpl
async def check_tool_call(
    call: ToolCall, turn: Turn, settings: Settings
) -> Deny | list[Ask] | None:
    if call.name != "message" or not turn.raven.find(GATEWAY):
        return None
    from raven_access.messaging import judge

    return await judge(call, turn, settings)


@hookimpl
async def diagnose(raven: Raven, settings: Settings) -> list[Finding]:
    from raven_access.checkup import findings

    return findings(raven, settings)


@hookimpl
async def add_context(turn: Turn) -> str | None:
    if not _is_in_group(turn):
        return None
    from raven_access import groups

    return groups.context(turn)


@hookimpl(tryfirst=True)
async def before_model_call(
    request: ModelRequest, turn: Turn, settings: Settings
) -> ModelRequest | None:
    if turn.request.actor.role == "owner":
        return None
    from raven_access import guests

    return replace(request, system=guests.system_text(settings))


@hookimpl
async def on_event(event: TurnStarted | TurnEnded, turn: Turn | None) -> None:
    if not (turn and _is_in_group(turn)):
        return
    from raven_access import groups

    if isinstance(event, TurnStarted):
        # Others' words come by the history, by the group's memory, and as a platform's quotes.
        turn.untrusted = True
    elif not (turn.request.ephemeral or turn.request.parent):
        groups.hear_answer(event.reply.text, turn)


def _is_in_group(turn: Turn) -> bool:
    return not turn.request.actor.private and turn.raven.find(GATEWAY) is not None
