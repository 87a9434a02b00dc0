"""Runs a real turn as far as its request, and notes what each plugin puts into that."""

import inspect
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from raven_kernel import (
    ConfigError,
    Decision,
    Emit,
    Json,
    ModelError,
    ModelRequest,
    ModelResponse,
    Provider,
    Raven,
    RavenError,
    Turn,
    estimate_tokens,
    hookimpl,
    in_thread,
    tr,
)
from raven_overview.tools import KERNEL

PART_OF_HOOK = {
    "add_instructions": "instructions",
    "add_context": "context",
    "before_user_inbound": "context",
    "before_iteration": "context",
    "before_model_call": "before_model_call",
}
ORDER = ("tools", "instructions", "history", "message", "context", "before_model_call")


class NoModel(Provider):
    name = "none"

    async def complete(self, request: ModelRequest, emit: Emit) -> ModelResponse:
        raise _no_call()


class Rehearsal:
    """A plugin that takes the model call over."""

    name = "prompt_rehearsal"

    def __init__(self) -> None:
        self._tokens: Counter[tuple[str, str | None]] = Counter()
        self._from_the_loop: ModelRequest | None = None
        self._sent: ModelRequest | None = None

    @hookimpl(tryfirst=True)
    async def call_model(self, request: ModelRequest, turn: Turn) -> None:
        if request.purpose == "main":
            self._sent = request
        raise _no_call()

    async def measure(self, raven: Raven, text: str, session: str | None) -> list[Json]:
        _refuse_actions(raven, text)
        _stand_in_if_no_model(raven)
        # The hooks are watched, not called again: a second call may cost, or give something else.
        for hook in PART_OF_HOOK:
            chain = raven.hooks.chain(hook)
            chain[:] = [
                replace(
                    each,
                    function=partial(self._watch, hook, each.plugin.name, each.function),
                    wanted=(*each.wanted, "request")
                    if hook == "before_model_call"
                    else each.wanted,
                )
                for each in chain
            ]
        reply = await raven.run(text, session=session, ephemeral=True)
        if (sent := self._sent) is None:
            failure = ConfigError if reply.error_kind == "config" else RavenError
            raise failure(reply.error or tr("A plugin answers this, so no request would be sent."))

        self._count_own(raven, self._from_the_loop or sent, reply.trace)
        parts = sorted(self._tokens.items(), key=lambda item: (ORDER.index(item[0][0]), -item[1]))
        parts.append((("framing", None), _size(sent) - self._tokens.total()))
        with suppress(ModelError):  # without its key, a provider may not know the window
            parts.append((("cut", None), _size(await raven.models.fit(sent)) - _size(sent)))
        return [{"part": part, "plugin": by, "tokens": n} for (part, by), n in parts if n]

    async def _watch(
        self, hook: str, plugin: str, function: Callable[..., Any], /, **offered: Any
    ) -> Any:
        if before := offered.get("request"):
            self._from_the_loop = self._from_the_loop or before
        wanted = {name: offered[name] for name in inspect.signature(function).parameters}
        result = await in_thread(function, **wanted)
        result = await result if inspect.isawaitable(result) else result
        tokens = 0
        if isinstance(result, ModelRequest) and before:
            tokens = _size(result) - _size(before)
        elif isinstance(result, Decision) and isinstance(result.note, str):
            tokens = estimate_tokens(result.note)
        elif isinstance(result, str) and hook.startswith("add_"):
            tokens = estimate_tokens(result)
        self._tokens[PART_OF_HOOK[hook], plugin] += tokens
        return result

    def _count_own(self, raven: Raven, request: ModelRequest, turn: str) -> None:
        for tool in request.tools:
            owner = raven.tools.owners.get(tool.name, KERNEL)
            self._tokens["tools", owner] += estimate_tokens(tool.schema)
        for message in request.messages:
            if message.turn == turn:
                self._tokens["message", None] += estimate_tokens(message.text)
            else:
                self._tokens["history", None] += message.tokens


def _size(request: ModelRequest) -> int:
    texts = (request.system, *(tool.schema for tool in request.tools))
    return sum(map(estimate_tokens, texts)) + sum(each.tokens for each in request.messages)


def _no_call() -> RavenError:
    return RavenError(tr("`raven prompt` calls no model."))


def _refuse_actions(raven: Raven, text: str) -> None:
    """A command such as /undo would do its work."""
    if text.startswith("/"):
        name, *argument = text.split(maxsplit=1)
        command = raven.slash_commands.get(name[1:])
        if command and not command.expands and (command.takes_text or not argument):
            raise ConfigError(tr("{name} is a command that sends no request.", name=name))


def _stand_in_if_no_model(raven: Raven) -> None:
    try:
        raven.models.primary()
    except ConfigError:
        if raven.settings.model:
            raise
        raven.models.providers[NoModel.name] = NoModel()
        raven.settings = raven.settings.model_copy(update={"model": "none/none", "fallbacks": ()})
