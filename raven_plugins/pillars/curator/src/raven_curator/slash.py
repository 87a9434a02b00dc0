"""`/compact` and `/context`."""

from dataclasses import replace

from raven_curator.cut import Budget, Cut
from raven_curator.cutting import explain_cut, make_plan
from raven_curator.plan import NAME
from raven_curator.view import view_of
from raven_kernel import SESSIONS, ModelRequest, Turn, split_tail, system_text, tr

WORTH_A_CUT = 500


async def compact(wish: str, turn: Turn) -> str:
    settings, store = turn.raven.plugins[NAME].settings, turn.raven.service(SESSIONS)
    draft = await _draft(turn)
    nothing = tr("There is nothing to archive yet.")
    if not turn.session.messages:
        return nothing
    # This waits for a turn that is running.
    async with store.open(turn) as turn.session:
        request = await _with_history(draft, turn)
        view = view_of(turn.session)
        tokens = sum(each.tokens for each in view.of(request.messages))
        room = await turn.raven.models.room(request)
        budget = Budget.of(room, settings, tokens)
        cut = Cut(request.messages, view.plan, budget, settings)
        if tokens - cut.size(cut.by_relevance()) < WORTH_A_CUT:
            return nothing
        plan = await make_plan(cut, turn, settings, wish)
        await turn.session.append(plan.note())
    return await explain_cut(plan, tokens, turn)


async def context(argument: str, turn: Turn) -> str:
    request = await _with_history(await _draft(turn), turn)
    view = view_of(turn.session)
    tokens, plan = sum(each.tokens for each in view.of(request.messages)), view.plan
    budget = Budget.of(await turn.raven.models.room(request), turn.raven.plugins[NAME].settings)
    text = tr(
        "Instructions and tools: {fixed:,} tokens\n"
        "Conversation: {tokens:,} tokens in {shown:,} messages; the next cut is at {next:,}\n"
        "Archived: {archived:,} messages",
        fixed=request.fixed_tokens,
        tokens=tokens,
        shown=len(request.messages) - plan.archived,
        next=budget.next_cut(plan),
        archived=plan.archived,
    )
    return f"{text}\n\n{plan.state}".strip()


async def _draft(turn: Turn) -> ModelRequest:
    """The next request as the loop would begin it. Hooks see a copy of the session."""
    raven = turn.raven
    turn.session = await raven.service(SESSIONS).read(turn.request.session)
    tools = raven.tools.toolset(turn.request.rights).declared
    return await raven.models.request("main", turn, system=await system_text(turn), tools=tools)


async def _with_history(draft: ModelRequest, turn: Turn) -> ModelRequest:
    request = replace(draft, messages=tuple(turn.session.messages))
    request = await turn.raven.hooks.pipe("before_model_call", "request", request, turn=turn)
    return replace(request, messages=split_tail(request.messages)[0])
