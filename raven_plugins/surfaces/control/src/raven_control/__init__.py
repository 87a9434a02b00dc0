"""The gateway's control plane, health and metrics."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from raven_control import specs
from raven_control.errors import Code, Disconnected, RpcError
from raven_control.settings import Settings
from raven_kernel import hookimpl

if TYPE_CHECKING:
    from raven_control.client import Client
    from raven_gateway import Gateway

__all__ = ["Client", "Code", "Disconnected", "RpcError", "Settings"]

requires = ["gateway"]
hookspecs = [specs]


@hookimpl
async def serve(gateway: Gateway, settings: Settings) -> AsyncIterator[None]:
    from raven_control.server import Server

    async with Server(gateway, settings).running():
        yield


def __getattr__(name: str) -> object:
    """A one-shot may have this plugin on too, and need not load aiohttp."""
    if name != "Client":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from raven_control.client import Client

    return Client
