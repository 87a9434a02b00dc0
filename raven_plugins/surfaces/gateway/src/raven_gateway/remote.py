"""The gateway as another process reaches it: by its control plane, or else by a signal."""

import asyncio
import signal
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from raven_gateway.lock import is_running, send_signal
from raven_gateway.mailbox import Mailbox
from raven_gateway.undelivered import Undelivered
from raven_kernel import Clock, Json, RavenError, installed, tr

# The control plugin depends on this one, and so hands over its client by an entry point.
CLIENTS = "raven.gateway_clients"
PROBE_SECONDS = 3
RELOAD_SECONDS = 300


async def status(home: Path) -> Json:
    """Only the lock may say `stopped`."""
    running = None
    try:
        if running := is_running(home):
            return {"running": True, **await _call(home, "status", PROBE_SECONDS)}
    except RavenError as error:
        return {"running": running, "state": "unknown", "why": str(error)}
    return {"running": False, "state": "stopped"}


async def stop(home: Path, seconds: float) -> bool:
    """False if none was running."""
    if not is_running(home):
        return False
    if await _answers(home):
        with suppress(RavenError):  # it may be gone before its answer is out
            await _call(home, "stop", PROBE_SECONDS)
    elif is_running(home):
        send_signal(home, signal.SIGTERM)
    deadline = time.monotonic() + seconds
    while is_running(home):
        if time.monotonic() > deadline:
            text = tr(
                "The gateway was told to stop, and still runs after {seconds:g} s. "
                "See `raven gateway logs`.",
                seconds=seconds,
            )
            raise RavenError(text)
        await asyncio.sleep(0.05)
    return True


async def reload(home: Path) -> Json | None:
    """The status after it, or `None` if it could only be signalled."""
    if not is_running(home):
        raise RavenError(tr("No gateway runs on {home}. Start one: raven gateway", home=home))
    if await _answers(home):
        return dict(await _call(home, "reload", RELOAD_SECONDS))
    send_signal(home, signal.SIGHUP)
    return None


async def retry(home: Path, numbers: list[int] | None) -> tuple[int, bool]:
    """How many letters are tried again, and whether at once."""
    if await _answers(home):
        return len(await _call(home, "outbox.retry", RELOAD_SECONDS, numbers=numbers)), True
    async with undelivered(home) as outbox:
        return len(await outbox.retry(numbers)), False


@asynccontextmanager
async def undelivered(home: Path) -> AsyncIterator[Undelivered]:
    async with Mailbox(home, clock := Clock()) as mailbox:
        yield Undelivered(mailbox, clock)


async def _answers(home: Path) -> bool:
    return (await status(home))["state"] not in ("stopped", "unknown")


async def _call(home: Path, method: str, seconds: float, **params: object) -> Any:
    for entry in installed().select(group=CLIENTS):
        client = entry.load()(home)
        try:
            async with asyncio.timeout(seconds), client:
                return await client.call(method, **params)
        except TimeoutError:
            text = tr("The gateway has not answered in {seconds:g} s.", seconds=seconds)
            raise RavenError(text) from None
    raise RavenError(tr("The control plugin is not installed."))
