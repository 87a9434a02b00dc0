"""`raven trajectory`."""

import click

from raven_trajectory.replay_command import replay


@click.group()
def trajectory() -> None:
    """Save, replay and share runs, and keep them as tests."""


trajectory.add_command(replay)
