"""`raven trajectory`."""

import sys

import click

from raven_trajectory import attempt_commands
from raven_trajectory.diff_command import diff
from raven_trajectory.regression.command import minimize, regression
from raven_trajectory.replay_command import replay
from raven_trajectory.report_command import report, report_bug


@click.group(invoke_without_command=True)
@click.pass_context
def trajectory(ctx: click.Context) -> None:
    """Save, replay and share runs, and keep them as tests.

    With no command, browse them.
    """
    if ctx.invoked_subcommand:
        return
    if sys.stdin.isatty() and sys.stdout.isatty():
        from raven_trajectory.browser import browse

        browse(trajectory)
    else:
        ctx.invoke(attempt_commands.list_attempts)


trajectory.add_command(replay)
trajectory.add_command(minimize)
trajectory.add_command(regression)
trajectory.add_command(report)
trajectory.add_command(report_bug)
trajectory.add_command(attempt_commands.list_attempts)
trajectory.add_command(attempt_commands.save)
trajectory.add_command(attempt_commands.give_verdict)
trajectory.add_command(attempt_commands.pin)
trajectory.add_command(attempt_commands.unpin)
trajectory.add_command(attempt_commands.merge)
trajectory.add_command(attempt_commands.split)
trajectory.add_command(diff)
