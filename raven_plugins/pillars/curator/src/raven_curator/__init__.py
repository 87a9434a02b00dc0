"""The `curator` plugin: plans what the model sees of a long conversation, and loses nothing."""

import shutil
from dataclasses import replace

from raven_curator import slash, specs
from raven_curator.archive import index_folder
from raven_curator.cut import Budget, Cut
from raven_curator.cutting import explain_cut, make_plan
from raven_curator.settings import Settings
from raven_curator.tools import archive_fetch, archive_search
from raven_curator.view import view_of
from raven_kernel import (
    ModelRequest,
    Raven,
    SessionDeleted,
    SlashCommand,
    Turn,
    hookimpl,
    in_thread,
    phrase,
)
from raven_search import EMBEDDER

__all__ = ["Settings", "archive_fetch", "archive_search"]

hookspecs = [specs]
uses = [EMBEDDER]
watches = [SessionDeleted]


@hookimpl
async def register_slash_commands() -> list[SlashCommand]:
    return [
        SlashCommand(
            "compact",
            phrase("archive older messages now; add what must be kept"),
            slash.compact,
            takes_text=True,
        ),
        SlashCommand("context", phrase("show what the model sees"), slash.context),
    ]


@hookimpl
async def fit_history(
    request: ModelRequest, room: int, turn: Turn, settings: Settings
) -> ModelRequest | None:
    if request.purpose != "main":
        return None
    fallbacks = turn.raven.settings.fallbacks if request.fallbacks is None else request.fallbacks
    stand_in = request.model in fallbacks
    view = view_of(turn.session, request.model.identity if stand_in else "")
    messages, budget = view.of(request.messages), Budget.of(room, settings)
    if (tokens := sum(each.tokens for each in messages)) > budget.next_cut(view.plan):
        cut = Cut(request.messages, view.plan, budget, settings)
        if not cut.is_in_vain:
            if stand_in:
                view.adopt(cut.plan(cut.by_relevance()))
            else:
                await turn.session.append((await make_plan(cut, turn, settings)).note())
                view = view_of(turn.session)
            await explain_cut(view.plan, tokens, turn)
            messages = view.of(request.messages)
    return replace(request, messages=messages) if view.plan.through else None


@hookimpl
async def on_event(event: SessionDeleted, raven: Raven) -> None:
    await in_thread(shutil.rmtree, index_folder(raven.home, event.session), ignore_errors=True)
