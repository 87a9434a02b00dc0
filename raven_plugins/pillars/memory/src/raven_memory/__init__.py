"""Remembers people and conversations, in Markdown that you can edit."""
