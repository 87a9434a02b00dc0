"""Backs up and restores Raven's home folder."""
