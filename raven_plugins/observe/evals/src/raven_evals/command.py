"""`raven eval`."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from raven_kernel import (
    ConfigError,
    Json,
    json_option,
    print_json,
    raven_options,
    suggest,
    tr,
    visible,
)


@click.group("eval")
def evaluate() -> None:
    """Compare models and plugins on a suite of tasks."""


@evaluate.command()
@click.argument("suite_file", metavar="SUITE")
@raven_options
@click.option("--repeat", type=click.IntRange(1, 1000), metavar="N", help="Run each task N times.")
@click.option("--task", "names", multiple=True, metavar="NAME", help="Run just this task.")
@click.option("--judge", metavar="PROVIDER/MODEL", help="The model that judges rubrics.")
@click.option(
    "--trust",
    is_flag=True,
    help="Let the suite change settings and plugins, and run its commands with no sandbox.",
)
@json_option
def run(
    suite_file: str,
    options: Json,
    repeat: int | None,
    names: tuple[str, ...],
    judge: str | None,
    trust: bool,
    as_json: bool,
) -> None:
    """Run a suite's tasks, and show the results side by side.

    Repeat -m and --profile to compare several. Exit status: 0 all passed, 1 a task failed, 2 bad
    usage or suite, 3 none failed but the environment spoiled a run, 130 interrupted.
    """
    from raven_evals import report
    from raven_evals.running import Run
    from raven_evals.suite import read_suite
    from raven_evals.trial import Bench
    from raven_evals.variants import variants_of

    if options.pop("workspace"):
        raise click.UsageError(tr("Each task gets a workspace of its own. Leave out --workspace."))
    suite = read_suite(file := Path(os.path.expanduser(suite_file)))
    known = [task.name for task in suite.tasks]
    for name in (name for name in names if name not in known):
        hint = suggest(name, known)
        raise ConfigError(tr("The suite has no task {name!r}. {hint}", name=name, hint=hint))
    models, profiles = options.pop("model"), options.pop("profile")
    whole = Run(
        Bench(file.parent, judge, trust, lambda text: click.echo(visible(text), err=True)),
        [task for task in suite.tasks if task.name in (names or known)],
        variants_of(suite, file, models, profiles, options, trust),
        repeat or suite.repeat,
    )
    with redirect_stdout(sys.stderr):
        whole.carry_out()
    if as_json:
        print_json(report.as_data(whole))
    else:
        report.show(whole)
    sys.exit(report.exit_status(whole))


for option in run.params:
    if isinstance(option, click.Option):
        option.multiple |= option.name in ("model", "profile")
        option.hidden = option.name == "workspace"
