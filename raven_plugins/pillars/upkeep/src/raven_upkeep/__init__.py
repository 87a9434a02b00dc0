"""Runs plugins' own work off the reply's path."""
