"""Runs a real turn as far as its request, and notes what each plugin puts into that."""

from collections import Counter
from contextlib import suppress

from raven_kernel import (
    ConfigError,
    Decision,
    Emit,
    HookResult,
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
    leads = True

    def __init__(self) -> None:
        self._tokens: Counter[tuple[str, str | None]] = Counter()
        self._from_the_loop: ModelRequest | None = None
        self._sent: ModelRequest | None = None

    @hookimpl(tryfirst=True)
    async def call_model(self, request: ModelRequest, turn: Turn) -> None:
        if request.purpose == "main":
            self._sent, self._turn = request, turn
        raise _no_call()

    async def measure(self, raven: Raven, text: str, session: str | None) -> list[Json]:
        _refuse_actions(raven, text)
        _stand_in_if_no_model(raven)
        # The hooks are watched, not called again: a second call may cost, or give something else.
        raven.hooks.watchers.append(self._watch)
        reply = await raven.run(text, session=session, ephemeral=True)
        if (sent := self._sent) is None:
            failure = ConfigError if reply.error_kind == "config" else RavenError
            raise failure(reply.error or tr("A plugin answers this, so no request would be sent."))

        self._count_own(raven, self._from_the_loop or sent, reply.trace)
        parts = sorted(self._tokens.items(), key=lambda item: (ORDER.index(item[0][0]), -item[1]))
        parts.append((("framing", None), _size(sent) - self._tokens.total()))
        with suppress(ModelError):  # without its key, a provider may not know the window
            parts.append(
                (("cut", None), _size(await raven.models.fit(sent, self._turn)) - _size(sent))
            )
        return [{"part": part, "plugin": by, "tokens": n} for (part, by), n in parts if n]

    def _watch(self, seen: HookResult) -> None:
        if (part := PART_OF_HOOK.get(seen.hook)) is None:
            return
        if before := seen.arguments.get("request"):
            self._from_the_loop = self._from_the_loop or before
        match seen.result:
            case ModelRequest() if before:
                self._tokens[part, seen.plugin] += _size(seen.result) - _size(before)
            case Decision(note=str(text)):
                self._tokens[part, seen.plugin] += estimate_tokens(text)
            case str(text) if seen.hook.startswith("add_"):
                self._tokens[part, seen.plugin] += estimate_tokens(text)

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
