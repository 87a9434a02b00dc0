"""Chooses a model for each purpose and each message."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

from raven_kernel import Finding, Model, ModelAnswered, Raven, Remark, Turn, hookimpl, tr
from raven_routing.conversation import NAME, remember
from raven_routing.router import ROUTER, Router
from raven_routing.settings import Settings

__all__ = ["Settings"]

provides = [ROUTER]
uses = ["embeddings"]
watches = [ModelAnswered]


# Last, so that the providers are there when the models are checked.
@hookimpl(trylast=True)
async def register_services(
    raven: Raven, settings: Settings
) -> AsyncIterator[dict[object, object]]:
    router = Router(raven, settings)
    async with AsyncExitStack() as stack:
        if settings.examples is not None:
            from raven_routing.examples import open_examples

            opened = open_examples(raven, settings.examples, router.roster)
            router.examples = await stack.enter_async_context(opened)
        router.roster.stand_in(router.purposes.get("main", []))
        yield {ROUTER: router}


@hookimpl
async def choose_model(purpose: str, turn: Turn) -> list[Model] | None:
    router = turn.raven.service(ROUTER)
    choice = await router.choose(purpose, turn)
    if purpose == "main" and choice.models:
        turn.state[NAME] = choice.models[0].identity
    if choice.by != "default" or (purpose == "main" and router.reads_messages):
        for reason in choice.reasons:
            await turn.emit(Remark(NAME, reason))
    return None if choice.by == "default" else choice.models


@hookimpl
async def on_event(event: ModelAnswered, turn: Turn, raven: Raven) -> None:
    if event.request.purpose == "main" and raven.service(ROUTER).reads_messages:
        await remember(event, turn)


@hookimpl
async def diagnose(raven: Raven) -> list[Finding]:
    router = raven.service(ROUTER)
    mend = tr("Check its spelling, unless a plugin of yours asks for it.")
    return [
        Finding(NAME, "warning", tr("No plugin is named after {purpose}.", purpose=each), mend)
        for each in router.purposes
        if not router.is_known(each)
    ]
