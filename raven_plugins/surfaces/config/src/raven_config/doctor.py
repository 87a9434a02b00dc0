"""`raven doctor`."""

import sys
from typing import Any

import click

from raven_kernel import json_option, print_json, raven_options, tr, visible

COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command()
@click.option("--probe", is_flag=True, help="Also call each model once, and connect to servers.")
@raven_options
@json_option
def doctor(probe: bool, options: dict[str, Any], as_json: bool) -> None:
    """Check the settings, keys, model, sandbox, plugins and servers."""
    from raven_config.checkup import examine

    findings = examine(options, probe)
    labels = {"ok": tr("ok"), "warning": tr("warning"), "problem": tr("problem")}
    if as_json:
        print_json(findings)
    for each in () if as_json else findings:
        label = click.style(labels[each.status], fg=COLOURS[each.status])
        lines = [*f"{each.subject}: {each.text}".splitlines(), *each.mend.splitlines()]
        click.echo(f"{label}\t" + "\n\t".join(map(visible, lines)))
    sys.exit(1 if any(each.status == "problem" for each in findings) else 0)
