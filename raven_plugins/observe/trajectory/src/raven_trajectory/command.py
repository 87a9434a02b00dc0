"""`raven trajectory`."""

import click

from raven_trajectory.regression.command import minimize, regression
from raven_trajectory.replay_command import replay
from raven_trajectory.report_command import report, report_bug


@click.group()
def trajectory() -> None:
    """Save, replay and share runs, and keep them as tests."""


trajectory.add_command(replay)
trajectory.add_command(minimize)
trajectory.add_command(regression)
trajectory.add_command(report)
trajectory.add_command(report_bug)
