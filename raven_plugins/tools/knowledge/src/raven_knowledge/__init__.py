"""Searches your documents, and cites them."""
