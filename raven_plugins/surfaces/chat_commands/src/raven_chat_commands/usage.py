"""`/usage`, where `token_wise` is off and there is no ledger."""

from pathlib import Path

from raven_chat_commands.choices import is_confidant
from raven_kernel import SESSIONS, Turn, Usage, in_thread, tr


async def run(argument: str, turn: Turn) -> str:
    raven, name = turn.raven, turn.request.session
    tracing = raven.plugins.get("tracing")
    is_traced = tracing and tracing.state == "on" and tracing.ships_with_raven
    calls = await in_thread(_traced, raven.home, name) if is_traced else []
    total = sum(calls, Usage())
    if total != Usage():
        text = tr(
            "This session, by its traces: calls: {calls:,}; "
            "tokens: {read:,} in ({cached:,} from the cache), {written:,} out",
            calls=len(calls),
            read=total.input_tokens,
            cached=total.cache_read_tokens,
            written=total.output_tokens,
        )
    else:
        messages = (await raven.service(SESSIONS).read(name)).messages
        text = tr(
            "This session: calls: {calls:,}; its history has about {tokens:,} tokens",
            calls=sum(each.role == "assistant" for each in messages),
            tokens=sum(each.tokens for each in messages),
        )
    advice = tr("For costs and caps, run `raven plugins enable token_wise`.")
    return f"- {text}\n- {advice}" if is_confidant(turn.request.actor) else f"- {text}"


def _traced(home: Path, session: str) -> list[Usage]:
    from raven_tracing import Folder, ModelSpan

    traces = Folder(home).session(session)
    return [span.usage for trace in traces for span in trace.of(ModelSpan) if span.output]
