"""Prompt caching: where the marks go, and who is to blame when a request misses."""

from raven_token_wise.cache.breakpoints import Settings, with_breakpoints
from raven_token_wise.cache.prefixes import WATCHES, Prefixes

__all__ = ["WATCHES", "Prefixes", "Settings", "with_breakpoints"]
