"""What executors share: a process tree that cannot outlive Raven, and bounded output."""

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING

from raven_kernel import Executor, Service
from raven_process.capture import Capture
from raven_process.child import KEEPER, Child, shell, spawn

if TYPE_CHECKING:
    from raven_process.client import Client
    from raven_process.remote import Link, Remote

__all__ = ["KEEPER", "MACHINES", "Capture", "Child", "Client", "Link", "Remote", "shell", "spawn"]

MACHINES = Service[Mapping[str, Executor]]("machines")
"""Other computers, by the names that the model may use."""


def __getattr__(name: str) -> object:
    """Only optional plugins use these, so a usual start does not load them."""
    if module := {"Client": "client", "Link": "remote", "Remote": "remote"}.get(name):
        return getattr(import_module(f"raven_process.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
