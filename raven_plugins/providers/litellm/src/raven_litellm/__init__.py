"""The `litellm` provider: every other vendor. litellm takes seconds to import, so it waits."""

import os
from collections.abc import AsyncIterator
from importlib import import_module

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
    in_thread,
)
from raven_litellm.request import arguments_of
from raven_litellm.routes import DEFAULT_MODELS, route_of
from raven_wire import Endpoint, Http, discover_window, models_of


class LiteLLM(Provider):
    name = "litellm"
    universal = True

    def __init__(self, http: Http) -> None:
        self._http = http
        self._loaded = False

    def serves(self, model: Model) -> bool:
        """`local` is a plugin of ours, whose absence the kernel explains better."""
        return model.provider != "local"

    def default_model(self) -> str | None:
        keyed = (name for key, name in DEFAULT_MODELS.items() if os.environ.get(key, "").strip())
        return next(keyed, None)

    async def complete(self, request: ModelRequest, emit: Emit) -> ModelResponse:
        await self._load()
        from raven_litellm.call import complete

        return await complete(request, emit)

    def render(self, request: ModelRequest) -> Json:
        """As litellm gets it, before it is turned into the vendor's format."""
        return arguments_of(request)

    async def context_window(self, model: Model) -> int | None:
        route = route_of(model)
        if model.base_url:
            key = model.api_key.get_secret_value() if model.api_key else None
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            endpoint, name = Endpoint(model.base_url, key, official=False), route.partition("/")[2]
            if found := await discover_window(self._http, endpoint, headers, name):
                return found
        await self._load()
        from raven_litellm.library import known_window

        return known_window(route)

    async def _load(self) -> None:
        if not self._loaded:
            await in_thread(import_module, "raven_litellm.call")
            self._loaded = True


@hookimpl
async def register_providers() -> AsyncIterator[list[Provider]]:
    http = Http()
    yield [LiteLLM(http)]
    await http.close()


@hookimpl
def diagnose(raven: Raven) -> list[Finding] | None:
    if not (models := models_of(raven, LiteLLM.name)):
        return None
    from raven_litellm.diagnosis import check

    return list(map(check, models))
