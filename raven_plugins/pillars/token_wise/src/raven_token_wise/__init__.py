"""The `token_wise` plugin: prompt caching, a ledger of every model call, and spending caps."""

from collections.abc import AsyncIterator

from raven_kernel import (
    Deny,
    Event,
    ModelRequest,
    Raven,
    Service,
    SlashCommand,
    Turn,
    hookimpl,
)
from raven_token_wise import cache, spending

PREFIXES = Service[cache.Prefixes]("prefixes")
provides = [PREFIXES, spending.SPENDING]
watches = [*cache.WATCHES, *spending.WATCHES]


class Settings(cache.Settings, spending.Settings):
    pass


@hookimpl
async def register_services(
    raven: Raven, settings: Settings
) -> AsyncIterator[dict[object, object]]:
    async with cache.Prefixes(raven) as prefixes, spending.Spending(raven, settings) as spent:
        yield {PREFIXES: prefixes, spending.SPENDING: spent}


@hookimpl
async def register_slash_commands() -> list[SlashCommand]:
    return spending.SLASH_COMMANDS


@hookimpl(tryfirst=True)
async def call_model(request: ModelRequest, turn: Turn) -> None:
    await turn.raven.service(spending.SPENDING).admit(request, turn)


@hookimpl(trylast=True)
async def check_model_call(request: ModelRequest, turn: Turn) -> Deny | None:
    return await turn.raven.service(spending.SPENDING).attempt(request, turn)


@hookimpl(trylast=True)
async def prepare_request(
    request: ModelRequest, turn: Turn, settings: Settings
) -> ModelRequest | None:
    return cache.with_breakpoints(request, turn, settings)


@hookimpl
async def on_event(event: Event, turn: Turn | None, raven: Raven) -> None:
    await raven.service(spending.SPENDING).see(event, turn)
    await raven.service(PREFIXES).see(event, turn)
