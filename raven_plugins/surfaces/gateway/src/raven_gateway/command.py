"""`raven gateway`."""

import asyncio
import signal
from contextlib import suppress
from datetime import datetime
from typing import Any

import click

from raven_kernel import Event, Notice, RavenError, Turn, raven_options, tr, visible


@click.group(invoke_without_command=True)
@click.pass_context
@raven_options
def gateway(context: click.Context, options: dict[str, Any]) -> None:
    """Run the long-running service, in the foreground."""
    if context.invoked_subcommand is None:
        asyncio.run(_serve(options))


async def _serve(options: dict[str, Any]) -> None:
    from raven_gateway.service import Gateway

    service, reloads = Gateway(**options, listener=_show), set()

    async def reload() -> None:
        with suppress(RavenError):  # it has been shown
            await service.reload()

    def on_hangup() -> None:
        reloads.add(task := asyncio.create_task(reload()))
        task.add_done_callback(reloads.discard)

    loop = asyncio.get_running_loop()
    for each in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(each, service.stopping.set)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    async with service:
        loop.add_signal_handler(signal.SIGHUP, on_hangup)
        _say(tr("The gateway is running, in {workspace}.", workspace=service.raven.workspace))
        await service.stopping.wait()
        _say(tr("Stopping."))


def _show(event: Event, turn: Turn | None) -> None:
    if isinstance(event, Notice):
        _say(event.text)


def _say(text: str) -> None:
    click.echo(visible(f"{datetime.now():%F %T} {text}"), err=True)
