"""Remembers people and conversations, in Markdown that you can edit."""

from raven_memory.backend import BACKEND, Backend, Entry

__all__ = ["BACKEND", "Backend", "Entry"]
