"""The `anthropic` provider: Anthropic, and every endpoint that has its Messages API."""

import json
from collections.abc import AsyncIterator
from dataclasses import replace

from raven_anthropic.families import family_of
from raven_anthropic.reply import Reader
from raven_anthropic.request import messages_body
from raven_anthropic.thinking import betas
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
from raven_wire import (
    Endpoint,
    Http,
    Vendor,
    caching_if_taken,
    check_key,
    despite_stale_reasoning,
    discover_models,
    discover_window,
    models_of,
    read_reply,
)

VENDOR = Vendor(
    "https://api.anthropic.com", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "/v1(/messages)?"
)
DEFAULT_MODEL = "anthropic/claude-sonnet-5-5"
API_VERSION = "2023-06-01"


class Anthropic(Provider):
    name = "anthropic"

    def __init__(self, http: Http) -> None:
        self._http = http

    def default_model(self) -> str | None:
        return DEFAULT_MODEL if VENDOR.key else None

    async def complete(self, request: ModelRequest, emit: Emit) -> ModelResponse:
        model = request.model
        endpoint = VENDOR.endpoint(model)
        url, headers = endpoint.at("/v1/messages"), _headers(endpoint) | betas(model)

        @caching_if_taken
        async def attempt(request: ModelRequest) -> ModelResponse:
            events = self._http.events(url, headers, messages_body(request), model.timeout_seconds)
            return await read_reply(events, Reader(model, emit))

        return await despite_stale_reasoning(request, attempt)

    def render(self, request: ModelRequest) -> Json:
        return dict(json.loads(messages_body(request)))

    def known_window(self, model: Model) -> int | None:
        return family_of(model.name).window if VENDOR.address(model) == VENDOR.url else None

    async def list_models(self, model: Model) -> list[str]:
        endpoint = VENDOR.endpoint(model)
        url = endpoint.at("/v1/models") + ("?limit=1000" if endpoint.official else "")
        return await discover_models(self._http, url, _headers(endpoint))

    async def context_window(self, model: Model) -> int | None:
        endpoint, known = VENDOR.endpoint(model), family_of(model.name).window
        if endpoint.official and known:
            return known
        versioned = replace(endpoint, url=endpoint.at("/v1"))
        return await discover_window(self._http, versioned, _headers(endpoint), model.name) or known


def _headers(endpoint: Endpoint) -> dict[str, str]:
    headers = {"anthropic-version": API_VERSION}
    if endpoint.key:
        headers["x-api-key"] = endpoint.key
        if not endpoint.official:  # some gateways read only this one
            headers["Authorization"] = f"Bearer {endpoint.key}"
    return headers


@hookimpl
async def register_providers() -> AsyncIterator[list[Provider]]:
    http = Http()
    yield [Anthropic(http)]
    await http.close()


@hookimpl
async def diagnose(raven: Raven) -> list[Finding]:
    return [check_key(VENDOR, model) for model in models_of(raven, Anthropic.name)]
