"""The curator's own hook."""

from typing import Any

from raven_kernel import Turn, hookspec


@hookspec
def describe_user(turn: Turn, settings: Any) -> str | None:
    """Tell the curator's planner what is known of the turn's person, as memory does."""
