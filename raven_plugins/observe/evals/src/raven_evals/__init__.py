"""The `evals` plugin: a token gate, a tool audit, and a judge of finished turns."""

from collections.abc import AsyncIterator, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile

from raven_evals.endings import STOPPED
from raven_evals.judge import JUDGE, Judge
from raven_evals.settings import Settings
from raven_kernel import (
    Decision,
    Deny,
    Event,
    Notice,
    Raven,
    ToolCall,
    Turn,
    TurnEnded,
    hookimpl,
    suggest,
    tr,
)

__all__ = ["Settings"]

provides = [JUDGE]
watches = [TurnEnded]


# The last to start is the first to stop, so the providers are still there for a late judgement.
@hookimpl(trylast=True)
async def register_services(
    raven: Raven, settings: Settings
) -> AsyncIterator[dict[object, object]]:
    judge = Judge(raven, settings)
    yield {JUDGE: judge}
    await judge.close()


@hookimpl
async def before_iteration(turn: Turn, settings: Settings) -> Decision | None:
    """Only the turn's own messages count, or a long session could never go on."""
    if not settings.max_tokens:
        return None
    own = takewhile(lambda each: each.turn == turn.request.id, reversed(turn.session.messages))
    if sum(each.tokens for each in own) <= settings.max_tokens:
        return None
    text = tr(
        "The turn stopped because it grew past {most:,} estimated tokens. "
        "Ask it to go on, or raise plugins.evals.max_tokens.",
        most=settings.max_tokens,
    )
    return _stop(turn, text)


@hookimpl(tryfirst=True)
async def before_execute_tools(
    calls: Sequence[ToolCall], turn: Turn, settings: Settings
) -> Decision | None:
    for call in calls:
        if _is_denied(call.name, settings):
            text = tr(
                "The turn stopped because the model called {tool}, which "
                "plugins.evals.deny_tools forbids. The call did not run.",
                tool=call.wire_name,
            )
            return _stop(turn, text)
    if not turn.tool_calls:
        await _warn_of_misspellings(turn, settings)
    return None


@hookimpl
async def check_tool_call(call: ToolCall, settings: Settings) -> Deny | None:
    """For a call that does not come through the loop."""
    denied = _is_denied(call.name, settings)
    return Deny("plugins.evals.deny_tools forbids it.") if denied else None


@hookimpl
async def on_event(event: Event, turn: Turn | None, raven: Raven) -> None:
    if turn and isinstance(event, TurnEnded) and (judge := raven.find(JUDGE)):
        judge.take(turn, event.reply)


def _is_denied(name: str, settings: Settings) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in settings.deny_tools)


def _stop(turn: Turn, why: str) -> Decision:
    turn.state[STOPPED] = why
    return Decision(answer=why)


async def _warn_of_misspellings(turn: Turn, settings: Settings) -> None:
    """Such an entry looks like protection and is none. Servers' tools come and go."""
    tools = [*turn.raven.tools.owners, "tool_search"]
    for pattern in settings.deny_tools:
        if not (pattern.startswith("mcp_") or any(fnmatchcase(name, pattern) for name in tools)):
            text = tr(
                "plugins.evals.deny_tools: {name!r} names no tool. {hint}",
                name=pattern,
                hint=suggest(pattern, tools),
            )
            await turn.emit(Notice(text, plugin="evals"))
