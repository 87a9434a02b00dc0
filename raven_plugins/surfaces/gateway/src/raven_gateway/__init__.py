"""The `gateway` plugin: the settings and hooks of the long-running service."""

from typing import TYPE_CHECKING

from raven_gateway import specs
from raven_gateway.settings import Settings
from raven_gateway.specs import GATEWAY, Handled

if TYPE_CHECKING:
    from raven_gateway.service import Gateway

__all__ = ["GATEWAY", "Gateway", "Handled", "Settings"]

hookspecs = [specs]


def __getattr__(name: str) -> object:
    """A one-shot has this plugin on too, and need not load the service."""
    if name != "Gateway":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from raven_gateway.service import Gateway

    return Gateway
