"""Saves, replays and shares runs, and keeps them as regression tests."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from raven_trajectory.ledger import add_verdict

__all__ = ["add_verdict"]
_MODULES = {"add_verdict": "ledger"}


def __getattr__(name: str) -> object:
    """`raven --help` imports this package, and needs none of these."""
    if name in _MODULES:
        return getattr(import_module(f"raven_trajectory.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
