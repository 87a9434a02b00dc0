"""What executors share: a process tree that cannot outlive Raven, and bounded output."""

from collections.abc import Mapping

from raven_kernel import Executor, Service
from raven_process.capture import Capture
from raven_process.child import KEEPER, Child, shell, spawn
from raven_process.client import Client
from raven_process.remote import Link, Remote

__all__ = ["KEEPER", "MACHINES", "Capture", "Child", "Client", "Link", "Remote", "shell", "spawn"]

MACHINES = Service[Mapping[str, Executor]]("machines")
"""Other computers, by the names that the model may use."""
