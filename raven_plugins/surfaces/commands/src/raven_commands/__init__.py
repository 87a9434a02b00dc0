"""Turns Markdown files into slash commands."""
