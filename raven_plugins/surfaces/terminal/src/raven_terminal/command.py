"""`raven run`: its options, and the choice between a one-shot and a chat."""

import asyncio
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

import click

from raven_broker import BROKER
from raven_kernel import SESSIONS, ConfigError, Mode, Raven
from raven_terminal.dry_run import DryRun
from raven_terminal.oneshot import one_shot
from raven_terminal.prompt import read_prompt
from raven_terminal.questions import Keyboard
from raven_terminal.screen import EventLines, Screen
from raven_terminal.streams import reserved_stdout


@click.command()
@click.argument("words", nargs=-1, metavar="[PROMPT]")
@click.option("-m", "--model", metavar="PROVIDER/MODEL", help="The model.")
@click.option(
    "-c", "--continue", "resume", is_flag=True, help="Go on with this workspace's newest session."
)
@click.option("-s", "--session", metavar="NAME", help="Go on with that session, or start it.")
@click.option(
    "-p", "--plugin", "plugins", multiple=True, metavar="NAME_OR_FILE.py", help="Add a plugin."
)
@click.option("--without", multiple=True, metavar="NAME", help="Drop a plugin.")
@click.option(
    "--only", multiple=True, metavar="A,B", help="Run with just these, and what a turn needs."
)
@click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Override a setting."
)
@click.option("--config", metavar="FILE", help="Use another settings file.")
@click.option("-w", "--workspace", metavar="DIR", help="The folder to work in; default: this one.")
@click.option(
    "-a", "--attach", multiple=True, metavar="FILE", help="Attach an image or a document."
)
@click.option(
    "--mode", type=click.Choice(get_args(Mode)), help="The permission mode; default: auto."
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
@click.option("--events", is_flag=True, help="Print every event as a JSON line.")
@click.option("--dry-run", is_flag=True, help="Print the request as JSON, and call no model.")
def run(
    words: tuple[str, ...],
    resume: bool,
    session: str | None,
    plugins: tuple[str, ...],
    without: tuple[str, ...],
    only: tuple[str, ...],
    assignments: tuple[str, ...],
    attach: tuple[str, ...],
    mode: Mode | None,
    as_json: bool,
    events: bool,
    dry_run: bool,
    **passed_on: Any,
) -> None:
    """Answer a prompt, or open a chat.

    Piped input is added to the prompt, or is the prompt. Exit status: 0 answered, 1 failed,
    2 bad usage or settings, 3 an approval was needed and nobody was there, 130 interrupted.
    """
    if resume and session is not None:
        raise click.UsageError("Use either --continue or --session.")
    if events and (as_json or dry_run):
        raise click.UsageError("--events cannot be combined with --json or --dry-run.")
    for_a_program = as_json or events or dry_run
    chatting = not (words or for_a_program) and all(map(_is_terminal, (sys.stdin, sys.stdout)))
    prompt = read_prompt(" ".join(words), [Path(os.path.expanduser(each)) for each in attach])
    if not (chatting or prompt):
        raise click.UsageError('Give a prompt, as in: raven run "What is in this folder?"')
    settings = _settings(assignments) | ({"mode": mode} if mode else {})

    async def main(screen: Screen) -> int:
        preview = DryRun() if dry_run else None
        async with Raven(
            plugins=[*plugins, *filter(None, [preview])],
            without=_names(without),
            only=_names(only) if only else None,
            settings=settings,
            listener=screen.watch,
            **passed_on,
        ) as raven:
            if broker := raven.find(BROKER):
                broker.attach(Keyboard(screen))
            if not raven.hooks.chain("run_turn"):
                raven.models.primary()
            name = await _newest(raven) if resume else session
            if chatting:
                from raven_terminal.chat import chat

                return await chat(raven, screen, name, prompt)
            request = raven.request(
                prompt.text, session=name, images=prompt.images, ephemeral=dry_run
            )
            return await one_shot(raven, screen, request, as_json, preview)

    with reserved_stdout() as out:
        if out.isatty() and not for_a_program:
            from raven_terminal.markdown import MarkdownScreen

            status = asyncio.run(main(MarkdownScreen(out)))
        else:
            status = asyncio.run(main(EventLines(out) if events else Screen(out)))
    sys.exit(status)


async def _newest(raven: Raven) -> str:
    if (name := await raven.service(SESSIONS).newest(raven.workspace)) is None:
        raise ConfigError(
            f"There is no session to continue in {raven.workspace}. Leave out --continue."
        )
    return name


def _settings(assignments: Iterable[str]) -> dict[str, str]:
    pairs = [each.partition("=") for each in assignments]
    if not all(sign for _, sign, _ in pairs):
        raise click.UsageError("--set takes KEY=VALUE, as in --set limits.iterations=20.")
    return {key.strip(): value for key, _, value in pairs}


def _names(lists: Iterable[str]) -> list[str]:
    return [name.strip() for each in lists for name in each.split(",") if name.strip()]


def _is_terminal(stream: Any) -> bool:
    return bool(stream and stream.isatty())
