"""Regression cases: a recording, what its replay must show, and who answers for it."""
