"""What surrounds every turn, whichever loop runs it: events, failure, `after_send`, delivery."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import replace

from raven_kernel.errors import ConfigError, ModelError, RavenError, explain
from raven_kernel.events import TurnEnded, TurnStarted
from raven_kernel.log import log_warning
from raven_kernel.loop import run_loop
from raven_kernel.slash import SlashCommand
from raven_kernel.threads import invoke
from raven_kernel.turns import Reply, Turn


async def run_turn(turn: Turn) -> Reply:
    """Always gives a reply, also when the turn fails or is cancelled."""

    async def work() -> Reply:
        await turn.emit(TurnStarted(turn.request))
        reply = await turn.raven.hooks.first("run_turn", Reply, turn=turn) or await run_loop(turn)
        return await outbound(reply, turn)

    async def end(reply: Reply) -> Reply:
        await turn.emit(TurnEnded(reply))
        await turn.raven.delivery.send(turn.request.actor, reply, turn)
        return reply

    ending = asyncio.create_task(end(await _settle(work(), turn)))
    # A stop that comes this late must not lose a finished reply.
    with suppress(asyncio.CancelledError):
        await asyncio.shield(ending)
    return await ending


async def run_command(command: SlashCommand, argument: str, turn: Turn) -> Reply | str:
    """Its reply, or the message that it expands to."""

    async def work() -> Reply:
        return turn.reply(str(await invoke(command.run, argument, turn) or ""))

    reply = await _settle(work(), turn)
    if command.expands and reply.text.strip():
        return reply.text
    await turn.raven.delivery.send(turn.request.actor, reply, turn)
    return reply


async def outbound(reply: Reply, turn: Turn) -> Reply:
    if not reply.text:
        return reply
    decision = await turn.raven.hooks.phase("after_send", text=reply.text, turn=turn)
    texts = (decision.answer, decision.text, reply.text)
    return replace(reply, text=next(text for text in texts if text is not None))


async def _settle(work: Awaitable[Reply], turn: Turn) -> Reply:
    try:
        return await work
    except asyncio.CancelledError:
        return turn.reply("", "cancelled")
    except Exception as error:
        cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
        if not isinstance(cause, RavenError):
            log_warning(turn.raven, "A turn failed", error, turn=turn.request.id)
        kind = "config" if isinstance(cause, ConfigError) else "internal"
        return turn.reply(
            "", "failed", explain(cause), cause.kind if isinstance(cause, ModelError) else kind
        )
