"""Calls models: choice of provider, window, retries and fallback, once for all providers."""

import random
import time
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from raven_kernel.advice import headline, report
from raven_kernel.decisions import Deny
from raven_kernel.errors import ConfigError, ModelError, suggest
from raven_kernel.events import (
    Event,
    ModelAnswered,
    ModelCalled,
    ModelFailed,
    ModelFinished,
    ModelStarted,
    Notice,
)
from raven_kernel.language import phrase, tr
from raven_kernel.providers import ModelRequest, ModelResponse, Provider
from raven_kernel.settings import Model
from raven_kernel.turns import Turn
from raven_kernel.window import Window, split_tail

if TYPE_CHECKING:
    from raven_kernel.app import Raven

ASSUMED_WINDOW = 128_000
FITS_ANY_WINDOW = 3000
MAX_SHRINKS = 3
REST = timedelta(seconds=60)
TRANSIENT = {"rate_limit", "server", "network", "timeout", "incomplete"}
ABOUT_THE_REQUEST = {"bad_request", "image", "overflow"}
WITHOUT_IMAGES = phrase("{failure}; leaving images out.")
WITHOUT_OLDER_PARTS = phrase("{failure}; leaving older parts out.")
CROWDED = phrase(
    "Instructions and tools take over half of the model's window, so it will soon forget "
    "earlier messages. Shorten AGENTS.md, drop plugins, or choose a larger window."
)


class Models:
    def __init__(self, raven: "Raven") -> None:
        self._raven = raven
        self.providers: dict[str, Provider] = {}
        self._sizes: dict[str, int] = {}
        self._resting: dict[str, datetime] = {}

    def primary(self) -> Model:
        """The configured model, or that of a vendor whose key is in the environment."""
        settings = self._raven.settings
        name = settings.model
        # With an address or a key of unknown make, a guess could send the key to a stranger.
        if not (name or settings.base_url or settings.api_key):
            name = next(filter(None, (each.default_model() for each in self._in_order())), "")
        if not name:
            text = tr(
                'No model is set. Pass -m PROVIDER/MODEL, or put model = "PROVIDER/MODEL" in '
                "{file}. A vendor's key, such as ANTHROPIC_API_KEY or OPENAI_API_KEY, is "
                "enough on its own, and -m local/default needs none. "
                "`raven init` finds what this machine has.",
                file=self._raven.config.file,
            )
            raise ConfigError(text)
        fields = {key: getattr(settings, key) for key in Model.model_fields}
        primary = Model.model_construct(**{**fields, "model": name})
        for model in (primary, *settings.fallbacks):
            self.provider(model)
        return primary

    def provider(self, model: Model) -> Provider:
        for provider in [self.providers.get(model.provider), *self._in_order()]:
            if provider and provider.serves(model):
                return provider
        text = tr(
            "No plugin that is on serves the model {model}. "
            "Turn on its provider, find one with `raven plugins search provider`, or name "
            "another. {hint}",
            model=model.model,
            hint=suggest(model.provider, self.providers),
        )
        raise ConfigError(text)

    async def request(
        self, purpose: str, turn: Turn, model: Model | None = None, **fields: Any
    ) -> ModelRequest:
        """A request to the job's own model, or else to a plugin's choice, or to the primary."""
        hooks = self._raven.hooks
        named = (
            () if model else await hooks.collect("choose_model", list, purpose=purpose, turn=turn)
        )
        if chosen := next(filter(None, named), None):
            if not all(isinstance(each, Model) for each in chosen):
                raise ConfigError(tr("choose_model must return a list of Model objects."))
            model, *fallbacks = chosen
            fields.setdefault("fallbacks", tuple(fallbacks))
        fields.setdefault("messages", ())
        return ModelRequest(model=model or self.primary(), purpose=purpose, **fields)

    async def ask(self, request: ModelRequest, turn: Turn) -> ModelResponse:
        """The way to a model for the loop and for plugins: hooks see it, and the turn is billed."""
        hooks, response, began = self._raven.hooks, None, time.perf_counter()
        try:
            response = await hooks.first("call_model", ModelResponse, request=request, turn=turn)
            response = response or await self.call(request, turn)
            turn.usage += response.usage
            return response
        finally:
            await turn.emit(ModelCalled(request, response, time.perf_counter() - began))

    async def call(self, request: ModelRequest, turn: Turn) -> ModelResponse:
        """Ask the request's model, then each fallback. One that has just failed is asked last."""
        clock = self._raven.clock
        own = request.fallbacks
        chain = [request.model, *(self._raven.settings.fallbacks if own is None else own)]
        if self._resting:
            now = clock.now()
            chain.sort(key=lambda model: self._resting.get(model.identity, now) > now)
        failures: list[tuple[Model, ModelError]] = []
        for model in chain:
            if failures:
                text = tr(
                    "{failure}; trying {model}.", failure=headline(*failures[-1]), model=model.model
                )
                await turn.emit(Notice(text))
            try:
                return await self._persist(replace(request, model=model), turn)
            except ModelError as error:
                if error.kind == "cap":
                    raise
                failures.append((model, error))
                if error.kind == "bad_request":
                    break
                if len(chain) > 1 and error.kind not in ABOUT_THE_REQUEST:
                    self._resting[model.identity] = clock.now() + REST
        raise ModelError(failures[0][1].kind, "\n".join(report(*each) for each in failures))

    async def fit(self, request: ModelRequest, turn: Turn) -> ModelRequest:
        """The request as it is sent: plugins and the kernel cut it to one budget, in that order."""
        hooks, window, room = self._raven.hooks, _window(request), await self.room(request)
        if hooks.chain("fit_history"):
            stored, tail = split_tail(request.messages)
            request = replace(request, messages=stored)
            left = window.budget(room, tail)
            request = await hooks.pipe("fit_history", "request", request, room=left, turn=turn)
            request = replace(request, messages=request.messages + tail)
        request = replace(request, messages=window.fit(request.messages, room))
        return await hooks.pipe("prepare_request", "request", request, turn=turn)

    async def room(self, request: ModelRequest) -> int:
        """The tokens that the model's window has for messages, with the answer's set aside."""
        model, fixed = request.model, request.fixed_tokens
        size = self._sizes.get(model.identity) or model.context_window
        if size is None and fixed + sum(each.tokens for each in request.messages) > FITS_ANY_WINDOW:
            size = await self.learn_window(model)
        size = size or ASSUMED_WINDOW
        _window(request).crowded = fixed > size // 2
        # The estimate may be high, so a request that cannot be cut enough is still offered.
        return max(_less_answer(model, size) - fixed, size // 4)

    async def learn_window(self, model: Model) -> int:
        """The window's size in tokens. If it is not known, the model's provider is asked."""
        if not (size := self._sizes.get(model.identity) or model.context_window):
            size = await self.provider(model).context_window(model) or ASSUMED_WINDOW
            self._sizes[model.identity] = size
        return size

    def known_room(self, model: Model) -> int:
        """The tokens that a whole request may take, as far as is known without asking anybody."""
        size = self._sizes.get(model.identity) or model.context_window
        return _less_answer(
            model, size or self.provider(model).known_window(model) or ASSUMED_WINDOW
        )

    async def _persist(self, request: ModelRequest, turn: Turn) -> ModelResponse:
        model, hooks = request.model, self._raven.hooks
        emit = turn.emit if request.purpose == "main" else _ignore
        retries = shrinks = 0
        while True:
            fitted = await self.fit(request, turn)
            if _window(request).crowded and CROWDED not in request.memo:
                request.memo[CROWDED] = True
                await turn.emit(Notice(tr(CROWDED)))
            verdict = await hooks.verdicts("check_model_call", request=fitted, turn=turn)
            if isinstance(verdict, Deny):
                raise ModelError("cap", verdict.reason)
            try:
                await emit(ModelStarted(model.model))
                response = await self.provider(model).complete(fitted, emit)
            except ModelError as error:
                facts = error.kind, str(error), error.retry_after, error.window
                await turn.emit(ModelFailed(model.model, request.purpose, *facts))
                if error.kind in TRANSIENT:
                    await self._wait(model, error, retries, turn)
                    retries += 1
                elif shrinks < MAX_SHRINKS and await self._lighten(request, fitted, error, turn):
                    text = WITHOUT_IMAGES if error.kind == "image" else WITHOUT_OLDER_PARTS
                    await turn.emit(Notice(tr(text, failure=headline(model, error))))
                    shrinks += 1
                else:
                    raise
            else:
                self._resting.pop(model.identity, None)
                await turn.emit(ModelAnswered(fitted, response))
                await turn.emit(ModelFinished(model.model, response.usage))
                return response

    async def _wait(self, model: Model, error: ModelError, retries: int, turn: Turn) -> None:
        """Wait before another attempt, or raise the error if there is to be none."""
        limits = self._raven.settings.limits
        backoff = min(0.5 * 2**retries * random.uniform(1, 1.25), limits.retry_wait_seconds)
        seconds = max(backoff, error.retry_after or 0)
        if retries >= limits.retries or seconds > limits.retry_wait_seconds:
            raise error
        text = tr(
            "{failure}; trying again in {seconds:.1f} s.",
            failure=headline(model, error),
            seconds=seconds,
        )
        await turn.emit(Notice(text))
        await self._raven.clock.sleep(seconds)

    async def _lighten(
        self, request: ModelRequest, refused: ModelRequest, error: ModelError, turn: Turn
    ) -> bool:
        """Whether the next fit gives a request that is lighter than the refused one."""
        window = _window(request)
        before, ceiling = window.tokens, window.ceiling
        if error.kind == "image":
            window.hide_images()
        elif error.kind == "overflow":
            if error.window:
                self._sizes[request.model.identity] = error.window
            if (await self.fit(request, turn)).messages == refused.messages:
                # The estimate is low for this conversation's text, so only its own room shrinks.
                window.ceiling = int(before * 0.6)
        await self.fit(request, turn)
        if window.tokens >= before:
            # The request itself is at fault, and must not cost later turns their history.
            window.ceiling = ceiling
        return window.tokens < before

    def _in_order(self) -> list[Provider]:
        return sorted(self.providers.values(), key=lambda provider: provider.universal)


def _less_answer(model: Model, window: int) -> int:
    return window - min(model.max_output_tokens or min(window // 8, 32_000), window // 2)


async def _ignore(event: Event) -> None:
    pass


def _window(request: ModelRequest) -> Window:
    window: Window = request.memo.setdefault((Window, request.model.identity), Window())
    return window
