"""`raven trace`. What reads and draws is imported when it runs, to keep `--help` quick."""

from typing import TYPE_CHECKING

import click

from raven_kernel import ConfigError, default_home, json_option, print_json, tr, visible

if TYPE_CHECKING:
    from raven_tracing.folder import Folder


@click.group()
def trace() -> None:
    """See what turns did, how long they took and what they cost."""


@trace.command("list")
@click.option("-n", "most", type=click.IntRange(1), default=20, help="How many; default: 20.")
@click.option("--session", metavar="NAME", help="Only this session's turns.")
@click.option("--failed", is_flag=True, help="Only turns that failed.")
@json_option
def list_traces(most: int, session: str | None, failed: bool, as_json: bool) -> None:
    """List turns, the newest first."""
    from raven_tracing.drawing import draw_list
    from raven_tracing.folder import Folder
    from raven_tracing.summaries import newest, summary_of

    folder = Folder(default_home())
    found = [summary_of(each) for each in newest(folder, most, session, failed)]
    if as_json:
        print_json(found)
    elif found:
        draw_list(found)
    else:
        click.echo(tr("No traces were found."))
    _tell_faults(folder)


@trace.command()
@click.argument("name", metavar="TRACE", default="last")
@click.option("--span", type=int, metavar="N", help="Print that span with all its text, as JSON.")
@json_option
def show(name: str, span: int | None, as_json: bool) -> None:
    """Draw a turn as a waterfall. TRACE is an id, the start of one, or `last`."""
    from raven_tracing.drawing import draw_waterfall
    from raven_tracing.folder import Folder
    from raven_tracing.waterfall import rows_of

    folder = Folder(default_home())
    rows = rows_of(folder, folder.find(name))
    if span is not None:
        if not 1 <= span <= len(rows):
            raise ConfigError(tr("This trace has spans 1 to {last}.", last=len(rows)))
        print_json(rows[span - 1].fields() | rows[span - 1].payloads())
    elif as_json:
        spans = [{"number": n, **row.fields()} for n, row in enumerate(rows, 1)]
        print_json({**vars(rows[0].summary), "spans": spans})
    else:
        draw_waterfall(rows)
    _tell_faults(folder)


def _tell_faults(folder: "Folder") -> None:
    for why in folder.skipped.values():
        click.echo(visible(why), err=True)
    for file, count in folder.damaged.items():
        text = tr("{file}: damaged lines left out: {count}.", file=file, count=count)
        click.echo(visible(text), err=True)
