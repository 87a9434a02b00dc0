"""`raven prompt`."""

from typing import Any

import click

from raven_kernel import (
    SESSIONS,
    ConfigError,
    Json,
    Raven,
    check_session_name,
    json_option,
    phrase,
    print_json,
    print_table,
    raven_options,
    tr,
    with_raven,
)
from raven_overview.rehearsal import Rehearsal

SAMPLE = "Hello."
PARTS = {
    "tools": phrase("tools"),
    "instructions": phrase("instructions"),
    "history": phrase("history"),
    "message": phrase("message"),
    "context": phrase("context"),
    "before_model_call": "before_model_call",
    "framing": phrase("framing"),
    "cut": phrase("cut to fit the window"),
}


@click.command()
@click.argument("words", nargs=-1, metavar="[MESSAGE]")
@click.option("-s", "--session", metavar="NAME", help="Count that session's history.")
@click.option(
    "-c", "--continue", "resume", is_flag=True, help="Count this workspace's newest session."
)
@raven_options
@json_option
def prompt(
    words: tuple[str, ...],
    session: str | None,
    resume: bool,
    options: dict[str, Any],
    as_json: bool,
) -> None:
    """Show what fills a request, by plugin, in estimated tokens.

    No model is called, and nothing is stored.
    """
    if resume and session is not None:
        raise click.UsageError(tr("Use either --continue or --session."))
    rehearsal = Rehearsal()

    async def measure(raven: Raven) -> list[Json]:
        name = await _session(raven, session, resume)
        return await rehearsal.measure(raven, " ".join(words) or SAMPLE, name)

    parts = with_raven(measure, **options | {"plugins": [*options["plugins"], rehearsal]})
    total = sum(each["tokens"] for each in parts)
    if as_json:
        print_json({"parts": parts, "total": total, "estimated": True})
        return
    rows = [(tr(PARTS[e["part"]]), e["plugin"] or "", f"{e['tokens']:,}") for e in parts]
    print_table([(tr("PART"), tr("PLUGIN"), tr("TOKENS")), *rows, (tr("total"), "", f"{total:,}")])
    click.echo(tr("Tokens are estimated from the text's size. The vendor's count will differ."))


async def _session(raven: Raven, name: str | None, newest: bool) -> str | None:
    store = raven.service(SESSIONS)
    if newest and (name := await store.newest(raven.workspace)) is None:
        raise ConfigError(
            tr("There is no session in {folder}. Leave out --continue.", folder=raven.workspace)
        )
    if name is not None:
        check_session_name(name)
        if not (await store.read(name)).messages:
            raise ConfigError(
                tr("There is no session {name!r}. See `raven sessions list`.", name=name)
            )
    return name
