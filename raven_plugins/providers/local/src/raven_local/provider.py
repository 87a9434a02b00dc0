"""Sends requests to an engine for each model in use, which it starts when first needed."""

import asyncio
import json
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from raven_kernel import Emit, Json, Model, ModelRequest, ModelResponse, Notice, Provider, tr
from raven_wire import Http, chat_body, read_chat_reply

if TYPE_CHECKING:
    from raven_local.engine import Engine

DEFAULT_WINDOW = 8192


class Local(Provider):
    name = "local"

    def __init__(self, folder: Path, threads: int | None) -> None:
        self._folder, self._threads = folder, threads
        self._http = Http(proxies=False)
        self._engines: dict[str, Engine] = {}
        self._starting: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._windows: dict[str, int] = {}
        self.small_models: set[str] = set()

    async def complete(self, request: ModelRequest, emit: Emit) -> ModelResponse:
        model = request.model
        async with self._starting[model.name]:
            engine = self._engines.get(model.name)
            if not (engine and engine.running):
                engine = await self._start(request, emit)
        # A small model's second call in one step is seldom more than noise.
        parallel = False if model.model in self.small_models else None
        url = f"{engine.url}/v1/chat/completions"
        body = chat_body(request, parallel_tool_calls=parallel)
        chunks = self._http.events(url, engine.headers, body, model.timeout_seconds)
        return await read_chat_reply(chunks, model, emit)

    def render(self, request: ModelRequest) -> Json:
        return dict(json.loads(chat_body(request)))

    def known_window(self, model: Model) -> int:
        """A model that was trained for less gets less, which is known only once it is loaded."""
        return self._windows.get(model.name) or model.context_window or DEFAULT_WINDOW

    async def close(self) -> None:
        await self._http.close()
        for engine in self._engines.values():
            await engine.stop()

    async def _start(self, request: ModelRequest, emit: Emit) -> "Engine":
        from raven_local import template
        from raven_local.engine import Engine, Job

        model = request.model
        window = model.context_window or DEFAULT_WINDOW
        job = Job(model.name, str(self._folder), window, self._threads)
        engine = self._engines[model.name] = await Engine.start(job, emit)

        facts = await self._http.look_up(f"{engine.url}/props", engine.headers)
        self._windows[model.name] = facts.get("default_generation_settings", {}).get("n_ctx")
        if template.is_ours(facts.get("chat_template", "")):
            self.small_models.add(model.model)
        if request.tools and facts.get("chat_template_caps", {}).get("supports_tools") is False:
            text = tr(
                "{model} cannot use tools: its chat template has no place for them.",
                model=model.model,
            )
            await emit(Notice(text, plugin=self.name))
        return engine
