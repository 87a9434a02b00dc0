"""The gateway's own hooks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from raven_kernel import Incoming, Raven, Service, TurnRequest, hookspec

if TYPE_CHECKING:
    from raven_gateway.service import Gateway

GATEWAY: Service[Gateway] = Service("gateway")
"""Present in every Raven that a gateway runs."""

# On in a gateway, unless they are turned off or not installed.
COMPANIONS = ("access", "control")


@dataclass(frozen=True)
class Handled:
    """The message starts no turn. If there is a `reply`, the chat gets it."""

    reply: str = ""


@dataclass(frozen=True)
class Admitted:
    """A request that goes on only while `is_still_admitted` holds for its sender's `account`."""

    request: TurnRequest
    account: str


@hookspec
def admit_message(
    channel: str, message: Incoming, raven: Raven, settings: Any
) -> TurnRequest | Admitted | Handled | None:
    """Say what becomes of a message that has not been seen before. The first result wins.

    With none, it is dropped. A request is stored before the platform gets its acknowledgement.
    If the hook raises a `RavenError`, the message is not acknowledged, and so comes again.
    Its `session` names the conversation, which `/new` may have moved to another session.
    """


@hookspec
def is_still_admitted(
    account: str, request: TurnRequest, raven: Raven, settings: Any
) -> bool | None:
    """Asked of an `Admitted` request as its turn starts, and each second until it is answered.

    The first result wins. `False` stops the turn, and drops the message without a reply.
    """


@hookspec
def serve(gateway: Gateway, raven: Raven, settings: Any) -> None:
    """Start what runs for as long as the gateway does, `yield`, and then stop it.

    It lives through a reload, unless the plugin's settings change. So `raven` is a small one of the
    plugin's own, and turns go to `gateway`.
    """
