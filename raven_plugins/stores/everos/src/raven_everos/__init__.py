"""Keeps Raven's memory in an EverOS server."""
