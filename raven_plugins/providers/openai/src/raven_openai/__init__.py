"""The `openai` provider: OpenAI, and every endpoint that is compatible with it."""

import json
from collections.abc import AsyncIterator
from typing import Literal

from pydantic import BaseModel

from raven_kernel import (
    Emit,
    Finding,
    Json,
    Model,
    ModelRequest,
    ModelResponse,
    Provider,
    Raven,
    hookimpl,
)
from raven_openai.families import effort_for, family_of
from raven_openai.responses_reply import Reader
from raven_openai.responses_request import responses_body
from raven_wire import (
    Dialect,
    Endpoint,
    Http,
    Vendor,
    cache_key,
    caching_if_taken,
    chat_body,
    check_key,
    despite_stale_reasoning,
    discover_models,
    discover_window,
    hiding,
    models_of,
    read_chat_reply,
    read_reply,
)

VENDOR = Vendor(
    "https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL", "/chat/completions|/responses"
)
DEFAULT_MODEL = "openai/gpt-6.2-sol"


class Settings(BaseModel):
    api: Literal["auto", "chat", "responses"] = "auto"
    cache_control: Literal["auto", "openrouter", "litellm", "off"] = "auto"


class OpenAI(Provider):
    name = "openai"

    def __init__(self, http: Http, settings: Settings) -> None:
        self._http = http
        self._api = settings.api
        self._cache_control = settings.cache_control

    def default_model(self) -> str | None:
        return DEFAULT_MODEL if VENDOR.key else None

    async def complete(self, request: ModelRequest, emit: Emit) -> ModelResponse:
        model = request.model
        endpoint, responses = VENDOR.endpoint(model), self._uses_responses(model)
        url = endpoint.at("/responses" if responses else "/chat/completions")

        @caching_if_taken
        async def attempt(request: ModelRequest) -> ModelResponse:
            body = self._body(request)
            events = self._http.events(url, _headers(endpoint), body, model.timeout_seconds)
            if not responses:
                return await read_chat_reply(events, model, emit)
            with hiding([endpoint.key or ""]):
                return await read_reply(events, Reader(model, emit))

        return await despite_stale_reasoning(request, attempt)

    def render(self, request: ModelRequest) -> Json:
        return dict(json.loads(self._body(request)))

    def known_window(self, model: Model) -> int | None:
        family = family_of(model.name)
        return family.window if family and _is_openai(model) else None

    async def list_models(self, model: Model) -> list[str]:
        endpoint = VENDOR.endpoint(model)
        return await discover_models(self._http, endpoint.at("/models"), _headers(endpoint))

    async def context_window(self, model: Model) -> int | None:
        family = family_of(model.name)
        known = family.window if family else None
        if _is_openai(model):
            return known
        endpoint = VENDOR.endpoint(model)
        return await discover_window(self._http, endpoint, _headers(endpoint), model.name) or known

    def _body(self, request: ModelRequest) -> bytes:
        model = request.model
        # Strict servers refuse a field that they do not know.
        key = cache_key(request) if request.caching and _is_openai(model) else None
        if self._uses_responses(model):
            return responses_body(request, key)
        return _chat_body(request, self._dialect(model) if request.caching else None, key)

    def _dialect(self, model: Model) -> Dialect | None:
        """Claude caches nothing unmarked. The others cache by themselves, and for less."""
        if self._cache_control == "auto":
            return "openrouter" if "claude" in model.name and _at(model, "openrouter.ai") else None
        return None if self._cache_control == "off" or _is_openai(model) else self._cache_control

    def _uses_responses(self, model: Model) -> bool:
        """In chat completions, OpenAI's newer models refuse to reason and call tools at once."""
        return _is_openai(model) if self._api == "auto" else self._api == "responses"


def _is_openai(model: Model) -> bool:
    """Its regional addresses count too."""
    return _at(model, "api.openai.com")


def _at(model: Model, domain: str) -> bool:
    host = VENDOR.address(model).split("/")[2].lower()
    return f".{host}".endswith(f".{domain}")


def _chat_body(request: ModelRequest, dialect: Dialect | None, key: str | None) -> bytes:
    model = request.model
    fields: Json = {"reasoning_effort": effort_for(model), "prompt_cache_key": key}
    # OpenAI's reasoning models refuse the older name, which is the only one that many servers know.
    if model.max_output_tokens and (_is_openai(model) or _reasons(model)):
        fields |= {"max_tokens": None, "max_completion_tokens": model.max_output_tokens}
    return chat_body(request, dialect, **fields)


def _reasons(model: Model) -> bool:
    family = family_of(model.name)
    return family is not None and bool(family.efforts)


def _headers(endpoint: Endpoint) -> dict[str, str]:
    return {"Authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}


@hookimpl
async def register_providers(settings: Settings) -> AsyncIterator[list[Provider]]:
    http = Http()
    yield [OpenAI(http, settings)]
    await http.close()


@hookimpl
async def diagnose(raven: Raven) -> list[Finding]:
    return [check_key(VENDOR, model) for model in models_of(raven, OpenAI.name)]
