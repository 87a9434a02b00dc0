"""Compares each request of a session with the one before, and reports a broken prefix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from raven_kernel import (
    Event,
    Message,
    ModelAnswered,
    ModelRequest,
    Note,
    Notice,
    Raven,
    Remark,
    Turn,
    estimate_tokens,
    split_tail,
    tr,
)
from raven_token_wise.cache import blame, edits
from raven_token_wise.cache.breakpoints import sent_before
from raven_token_wise.cache.outline import Chain, Head, Outline

PLUGIN = "token_wise"
WATCHES = [ModelAnswered]
# One change, such as an edit to AGENTS.md, is no fault, and one notice a session is enough.
NOTICE_AT_FAULT = 2
# Most vendors cache nothing shorter.
TOKENS_THAT_MATTER = 1024


@dataclass(frozen=True)
class Sent:
    """A request that was answered, less the messages that were appended for that call alone."""

    request: ModelRequest
    messages: tuple[Message, ...]
    rewrites: list[edits.Rewrite]
    head: Head


class Prefixes:
    """What it knows lives in each session's memo and note, and so goes with the session."""

    def __init__(self, raven: Raven) -> None:
        self._watchers = raven.hooks.watchers

    async def __aenter__(self) -> Self:
        self._watchers.append(edits.record)
        return self

    async def __aexit__(self, *error: object) -> None:
        self._watchers.remove(edits.record)

    async def see(self, event: Event, turn: Turn | None) -> None:
        if not (
            isinstance(event, ModelAnswered) and turn and edits.of_the_loop(event.request, turn)
        ):
            return
        session = turn.session
        note = session.notes.get(PLUGIN)
        noted = Outline.read(note.data) if note else None
        last: Sent | None = session.memo.get(Sent)
        chain: Chain = session.memo.setdefault(Chain, Chain())
        now = session.memo[Sent] = _sent(event.request, last, turn)

        broken = None
        if last:
            broken = _since_last(last, now, chain)
        elif noted:
            broken = _since_noted(noted, now, chain, session.messages)
        faults = dict(noted.faults) if noted else {}
        if broken:
            await _report(broken, event, faults, turn)

        outline = replace(noted, head=now.head, faults=faults) if noted else Outline(now.head)
        # Another process takes over only between turns, so most steps need not be noted.
        if broken or not noted or not event.response.message.calls:
            checkpoints = chain.checkpoints(now.messages) if now.rewrites else []
            rewriters = {each.who: each.deliberate for each in now.rewrites}
            outline = replace(outline, checkpoints=checkpoints, rewriters=rewriters)
        if outline != noted:
            await session.append(Note(PLUGIN, outline.as_json()))


def _sent(request: ModelRequest, last: Sent | None, turn: Turn) -> Sent:
    made = edits.take(turn)
    messages = split_tail(request.messages)[0]
    same = last and _head_of(last.request) == _head_of(request)
    head = last.head if last and same else Head.of(request, made, turn)
    return Sent(request, messages, made.rewrites(turn.session.messages, messages), head)


def _head_of(request: ModelRequest) -> tuple[object, ...]:
    return request.model, request.tools, request.system


def _since_last(last: Sent, now: Sent, chain: Chain) -> blame.Break | None:
    index = _first_difference(last.messages, now.messages)
    chain.keep(len(last.messages) if index is None else index)
    if last.head is not now.head and (broken := blame.in_head(last.head, now.head)):
        return broken
    return None if index is None else _rewritten(index, last.messages, now, last.rewrites)


def _since_noted(
    noted: Outline, now: Sent, chain: Chain, history: Sequence[Message]
) -> blame.Break | None:
    if broken := blame.in_head(noted.head, now.head):
        return broken
    if noted.checkpoints:
        index = chain.mismatch(now.messages, noted.checkpoints)
        suspects = noted.rewriters | {each.who: each.deliberate for each in now.rewrites}
        return None if index is None else blame.in_messages(index, suspects)
    before = tuple(history[: sent_before(history, len(history))])
    index = _first_difference(before, now.messages)
    return None if index is None else _rewritten(index, before, now, [])


def _rewritten(
    index: int, before: Sequence[Message], now: Sent, earlier: Sequence[edits.Rewrite]
) -> blame.Break:
    in_its_place = now.messages[index] if index < len(now.messages) else None
    suspects = blame.suspects_for(before[index], in_its_place, now.rewrites, earlier)
    return blame.in_messages(index, suspects)


def _first_difference(before: tuple[Message, ...], now: tuple[Message, ...]) -> int | None:
    # Unchanged messages are the same objects, so this compares addresses and reads no text.
    if now[: len(before)] == before:
        return None
    pairs = enumerate(zip(before, now, strict=False))
    return next((at for at, (old, new) in pairs if old is not new and old != new), len(now))


async def _report(
    broken: blame.Break, answered: ModelAnswered, faults: dict[str, int], turn: Turn
) -> None:
    tokens = _paid_again(answered, broken.kept)
    text = tr(
        "{who} broke the cached prefix {where}: about {tokens} tokens are paid again.",
        who=broken.who,
        where=broken.where,
        tokens=f"{tokens:,}",
    )
    await turn.emit(Remark(PLUGIN, text))
    for plugin in broken.at_fault if tokens >= TOKENS_THAT_MATTER else ():
        if faults.get(plugin, 0) < NOTICE_AT_FAULT:
            faults[plugin] = faults.get(plugin, 0) + 1
            if faults[plugin] == NOTICE_AT_FAULT:
                advice = tr(
                    "It has done so before. What changes belongs in add_context; "
                    "or leave the plugin out with --without {name}.",
                    name=plugin,
                )
                await turn.emit(Notice(f"{text} {advice}"))


def _paid_again(answered: ModelAnswered, kept: int) -> int:
    """From the break to the model's last answer; what is newer had to be paid for anyway."""
    request = answered.request
    messages = request.messages
    sizes = [
        sum(estimate_tokens(tool.schema) for tool in request.tools),
        estimate_tokens(request.system),
        *(message.tokens for message in messages),
    ]
    estimate = sum(sizes[kept : 2 + sent_before(messages, len(split_tail(messages)[0]))])
    counted = answered.response.usage.input_tokens
    return estimate * counted // max(sum(sizes), 1) if counted else estimate
