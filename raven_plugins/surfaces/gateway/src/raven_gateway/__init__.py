"""The `gateway` plugin: the settings and hooks of the long-running service."""

from typing import TYPE_CHECKING

from raven_gateway import specs
from raven_gateway.settings import Settings
from raven_gateway.specs import COMPANIONS, GATEWAY, Admitted, Handled
from raven_gateway.undelivered import Undelivered, UndeliveredLetter
from raven_gateway.wording import failure_of, outbound
from raven_kernel import Raven, SlashCommand, Tool, Turn, hookimpl, phrase, tr

if TYPE_CHECKING:
    from raven_gateway.service import Gateway

__all__ = [
    "GATEWAY",
    "Admitted",
    "Gateway",
    "Handled",
    "Settings",
    "Undelivered",
    "UndeliveredLetter",
    "failure_of",
    "outbound",
]

hookspecs = [specs]
companions = COMPANIONS


async def _new(argument: str, turn: Turn) -> str:
    request = turn.request
    await turn.raven.service(GATEWAY).mailbox.renew(request.session, request.id[:12])
    await turn.raven.stop(request.session)
    return tr("This is a new conversation.")


@hookimpl
async def register_slash_commands(raven: Raven) -> list[SlashCommand]:
    new = SlashCommand("new", phrase("start a new conversation"), _new)
    return [new] if raven.find(GATEWAY) else []


def __getattr__(name: str) -> object:
    """A one-shot has this plugin on too, and need not load the service."""
    if name != "Gateway":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from raven_gateway.service import Gateway

    return Gateway


@hookimpl(tryfirst=True)
async def run_tool(tool: Tool, turn: Turn) -> None:
    """A turn from the inbox is taken up again after a power cut, and must find this call logged."""
    gateway = turn.raven.find(GATEWAY)
    if gateway and not tool.read_only and turn.request.id in gateway.inbox:
        await turn.session.flush()
