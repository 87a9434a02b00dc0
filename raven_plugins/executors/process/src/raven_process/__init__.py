"""What executors share: a process tree that cannot outlive Raven, bounded output, and guards."""

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING

from raven_kernel import Executor, Service
from raven_process.capture import Capture
from raven_process.child import KEEPER, Child, shell, spawn, spawn_as

if TYPE_CHECKING:
    from raven_process.client import Client
    from raven_process.layout import Layout, parent, parents, within
    from raven_process.remote import Link, Remote
    from raven_process.watch import Watch, Watched

__all__ = [
    "KEEPER",
    "MACHINES",
    "Capture",
    "Child",
    "Client",
    "Layout",
    "Link",
    "Remote",
    "Watch",
    "Watched",
    "parent",
    "parents",
    "shell",
    "spawn",
    "spawn_as",
    "within",
]
_LATER = {
    "client": ("Client",),
    "layout": ("Layout", "parent", "parents", "within"),
    "remote": ("Link", "Remote"),
    "watch": ("Watch", "Watched"),
}

MACHINES = Service[Mapping[str, Executor]]("machines")
"""Other computers, by the names that the model may use."""


def __getattr__(name: str) -> object:
    """A start that runs no command does not load these."""
    for module in (module for module, names in _LATER.items() if name in names):
        return getattr(import_module(f"raven_process.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
