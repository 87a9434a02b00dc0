"""Makes a cut: by the model's plan if it has one, and otherwise by relevance."""

from raven_curator.cut import Cut, newest
from raven_curator.plan import NAME, Plan
from raven_curator.planner import plan_with_model
from raven_curator.settings import Settings
from raven_kernel import REHEARSAL, Notice, Remark, Turn, explain, tr

# With fewer new steps than this, a cut only shortens, and there is nothing for a model to choose.
WORTH_A_MODEL = 8
MOST_SKIPS = 7


async def make_plan(cut: Cut, turn: Turn, settings: Settings, wish: str | None = None) -> Plan:
    """With a `wish`, even an empty one, the user has asked for this cut."""
    before = cut.before
    unreal = turn.request.ephemeral or turn.raven.find(REHEARSAL)
    news = len(cut.history.steps(newest(before.state_through, len(cut.messages))))
    due = wish is not None or (news >= WORTH_A_MODEL and not before.skip)
    if unreal or not (due and settings.steps):
        return cut.plan(cut.by_relevance(), skip=max(before.skip - 1, 0))
    relevance = dict(cut.relevance)
    try:
        kept = await plan_with_model(cut, turn, settings, wish or "")
    except Exception as error:
        text = tr(
            "The curator's model made no plan ({why}), so the most relevant messages are kept. "
            "Nothing is lost.",
            why=explain(error).splitlines()[0],
        )
        await turn.emit(Notice(text))
        cut.state, cut.relevance = before.state, relevance
        skip = min(2**before.failures - 1, MOST_SKIPS)
        return cut.plan(cut.by_relevance(), failures=before.failures + 1, skip=skip)
    return cut.plan(kept, state_through=len(cut.messages), failures=0, skip=0)


async def explain_cut(plan: Plan, tokens: int, turn: Turn) -> str:
    facts = {"before": tokens, "after": plan.tokens, "count": plan.archived}
    if plan.state_through == plan.through:
        text = tr(
            "Cut from {before:,} to {after:,} tokens by the model's plan. "
            "{count:,} messages are archived.",
            **facts,
        )
    else:
        text = tr(
            "Cut from {before:,} to {after:,} tokens by relevance. "
            "{count:,} messages are archived.",
            **facts,
        )
    await turn.emit(Remark(NAME, text))
    return text
