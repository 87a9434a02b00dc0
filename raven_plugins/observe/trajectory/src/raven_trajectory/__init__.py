"""Saves, replays and shares runs, and keeps them as regression tests."""
