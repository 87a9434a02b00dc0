"""The `openai` provider: OpenAI, and every endpoint that is compatible with it."""

import json
from collections.abc import AsyncIterator

from raven_kernel import Emit, Json, Model, ModelRequest, ModelResponse, Provider, hookimpl
from raven_wire import Endpoint, Http, Vendor, chat_body, read_chat_reply

VENDOR = Vendor("https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL")
DEFAULT_MODEL = "openai/gpt-5.4"
WINDOW_FIELDS = ("context_length", "context_window", "max_model_len", "max_context_length", "n_ctx")


class OpenAI(Provider):
    name = "openai"

    def __init__(self, http: Http) -> None:
        self._http = http

    def default_model(self) -> str | None:
        return DEFAULT_MODEL if VENDOR.key else None

    async def complete(self, request: ModelRequest, emit: Emit) -> ModelResponse:
        model = request.model
        endpoint = VENDOR.endpoint(model)
        url = f"{endpoint.url}/chat/completions"
        chunks = self._http.events(
            url, _headers(endpoint), chat_body(request), model.timeout_seconds
        )
        return await read_chat_reply(chunks, model, emit)

    def render(self, request: ModelRequest) -> Json:
        return dict(json.loads(chat_body(request)))

    async def context_window(self, model: Model) -> int | None:
        endpoint = VENDOR.endpoint(model)
        listed = (await self._http.look_up(f"{endpoint.url}/models", _headers(endpoint))).get(
            "data"
        )
        for entry in listed if isinstance(listed, list) else ():
            if isinstance(entry, dict) and entry.get("id") == model.name:
                sizes = (entry.get(name) for name in WINDOW_FIELDS)
                return next((size for size in sizes if isinstance(size, int)), None)
        return None


def _headers(endpoint: Endpoint) -> dict[str, str]:
    return {"Authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}


@hookimpl
async def register_providers() -> AsyncIterator[list[Provider]]:
    http = Http()
    yield [OpenAI(http)]
    await http.close()
