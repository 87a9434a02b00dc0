"""Finds, offers and installs skills in the SKILL.md format."""
