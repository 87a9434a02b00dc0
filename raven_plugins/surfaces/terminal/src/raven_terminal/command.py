"""`raven run`: its options, and the choice between a one-shot and a chat."""

import asyncio
import os
import sys
from pathlib import Path
from typing import Any, get_args

import click

from raven_broker import BROKER
from raven_kernel import SESSIONS, Actor, ConfigError, Mode, Raven, installed, raven_options, tr
from raven_terminal.channel import actor_in, find_channel, listen
from raven_terminal.dry_run import DryRun
from raven_terminal.oneshot import one_shot
from raven_terminal.prompt import read_prompt
from raven_terminal.questions import Keyboard
from raven_terminal.screen import EventLines, Screen
from raven_terminal.streams import reserved_stdout


@click.command()
@click.argument("words", nargs=-1, metavar="[PROMPT]")
@click.option(
    "-c", "--continue", "resume", is_flag=True, help="Go on with this workspace's newest session."
)
@click.option("-s", "--session", metavar="NAME", help="Go on with that session, or start it.")
@raven_options
@click.option(
    "-a", "--attach", multiple=True, metavar="FILE", help="Attach an image or a document."
)
@click.option(
    "--mode", type=click.Choice(get_args(Mode)), help="The permission mode; default: auto."
)
@click.option(
    "--channel", metavar="NAME[:CHAT]", help="Talk through that channel's chat; default chat: main."
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
@click.option("--events", is_flag=True, help="Print every event as a JSON line.")
@click.option("--dry-run", is_flag=True, help="Print the request as JSON, and call no model.")
def run(
    words: tuple[str, ...],
    resume: bool,
    session: str | None,
    options: dict[str, Any],
    channel: str | None,
    attach: tuple[str, ...],
    mode: Mode | None,
    as_json: bool,
    events: bool,
    dry_run: bool,
) -> None:
    """Answer a prompt, or open a chat.

    Piped input is added to the prompt, or is the prompt. Exit status: 0 answered, 1 failed,
    2 bad usage or settings, 3 an approval was needed and nobody was there, 130 interrupted.
    """
    if resume and session is not None:
        raise click.UsageError(tr("Use either --continue or --session."))
    if events and (as_json or dry_run):
        raise click.UsageError(tr("--events cannot be combined with --json or --dry-run."))
    for_a_program = as_json or events or dry_run
    chatting = not (words or for_a_program or channel) and all(
        map(_is_terminal, (sys.stdin, sys.stdout))
    )
    files = [Path(os.path.expanduser(each)) for each in attach]
    # A channel may read stdin itself.
    prompt = read_prompt(" ".join(words), files, piped=channel is None)
    if not (chatting or prompt or (channel and not (as_json or dry_run))):
        raise click.UsageError(tr('Give a prompt, as in: raven run "What is in this folder?"'))
    actor = actor_in(channel) if channel else Actor()
    preview = DryRun() if dry_run else None
    options["settings"] |= {"mode": mode} if mode else {}
    options["plugins"] = [*options["plugins"], *filter(None, [preview])]
    if installed().select(group="raven.optional", name=actor.channel):
        options["plugins"].append(actor.channel)

    async def main(screen: Screen) -> int:
        async with Raven(listener=screen.watch, **options) as raven:
            if broker := raven.find(BROKER):
                broker.attach(Keyboard(screen))
            if not raven.hooks.chain("run_turn"):
                raven.models.primary()
            name = await _newest(raven) if resume else session
            if chatting:
                from raven_terminal.chat import chat

                return await chat(raven, screen, name, prompt)
            if channel:
                outlet = find_channel(raven, actor.channel)
                if not prompt:
                    return await listen(raven, screen, outlet, actor, name)
            request = raven.request(
                prompt.text,
                session=name,
                images=prompt.images,
                actor=Actor() if dry_run else actor,
                ephemeral=dry_run,
            )
            return await one_shot(raven, screen, request, as_json, preview)

    with reserved_stdout() as out:
        if out.isatty() and not (for_a_program or channel):
            from raven_terminal.markdown import MarkdownScreen

            status = asyncio.run(main(MarkdownScreen(out)))
        else:
            status = asyncio.run(main(EventLines(out) if events else Screen(out)))
    sys.exit(status)


async def _newest(raven: Raven) -> str:
    if (name := await raven.service(SESSIONS).newest(raven.workspace)) is None:
        text = tr(
            "There is no session to continue in {folder}. Leave out --continue.",
            folder=raven.workspace,
        )
        raise ConfigError(text)
    return name


def _is_terminal(stream: Any) -> bool:
    return bool(stream and stream.isatty())
