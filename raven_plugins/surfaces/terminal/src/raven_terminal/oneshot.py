"""Runs one turn, shows how it ended, and gives the exit status."""

import asyncio
import signal
from typing import Any

from raven_kernel import Raven, Reply, TurnRequest, tr
from raven_terminal.dry_run import DryRun
from raven_terminal.screen import Screen

EXIT_STATUS = {"answered": 0, "failed": 1, "needs_approval": 3, "cancelled": 130}
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


async def one_shot(
    raven: Raven, screen: Screen, request: TurnRequest, as_json: bool, preview: DryRun | None
) -> int:
    reply, stopped_by = await run_until_stopped(raven, request)
    if preview and preview.body is not None:
        screen.data(preview.body, indent=2)
        return 0
    if as_json:
        screen.data(reply)
    else:
        screen.answer(reply)
    explain_ending(screen, reply)
    if stopped_by:
        return 128 + stopped_by
    return 2 if reply.error_kind == "config" else EXIT_STATUS[reply.status]


async def run_until_stopped(raven: Raven, request: TurnRequest) -> tuple[Reply, int | None]:
    """The reply, and the signal that stopped the turn."""
    stopped_by = await until_signal(reply := raven.submit(request))
    if reply.done() or await raven.stop(request.session):
        return await reply, stopped_by
    reply.cancel()
    return Reply(status="cancelled", session=request.session, trace=request.id), stopped_by


async def until_signal(work: asyncio.Future[Any]) -> int | None:
    """Wait for the work, or a signal to stop it. A second signal has its usual effect."""
    loop = asyncio.get_running_loop()
    stop: asyncio.Future[int] = loop.create_future()

    def on_signal(number: int) -> None:
        if not stop.done():
            stop.set_result(number)

    heeded = [each for each in STOP_SIGNALS if signal.getsignal(each) != signal.SIG_IGN]
    for number in heeded:
        loop.add_signal_handler(number, on_signal, number)
    try:
        await asyncio.wait([work, stop], return_when=asyncio.FIRST_COMPLETED)
    finally:
        for number in heeded:
            loop.remove_signal_handler(number)
    return stop.result() if stop.done() else None


def explain_ending(screen: Screen, reply: Reply) -> None:
    if reply.error:
        screen.remark(tr("Error: {message}", message=reply.error))
    elif reply.status == "cancelled":
        screen.remark(tr("Stopped."))
    elif reply.status == "needs_approval":
        text = tr(
            "An action needed approval, and nobody was there to give it. "
            "Run this at a terminal, see `raven permissions allow`, or pass --mode full."
        )
        screen.remark(text)
