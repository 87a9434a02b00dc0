"""Reads the verdicts that a home holds."""

from raven_trajectory.ledger import verdicts_of


def verdicts(home):
    """Each attempt's last verdict, and whether a model gave it."""
    return {
        each.attempt_id: (each.verdict, each.model_labelled) for each in verdicts_of(home).read()
    }
