"""The routes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from secrets import token_hex
from typing import TYPE_CHECKING

from aiohttp import web
from aiohttp.typedefs import Handler

from raven_api.answers import MODEL, Completion, answered
from raven_api.asking import Asked, read_body
from raven_api.attempts import Attempts, Mark, Watcher
from raven_api.errors import ApiError, invalid
from raven_api.request import ApiRequest
from raven_api.streaming import Preview, Stream
from raven_channels import bears, serving
from raven_gateway import Gateway
from raven_kernel import Actor, File, Json, RavenError, Reply, explain, tr

if TYPE_CHECKING:
    from raven_api import Settings

CHANNEL = "api"
MAX_BODY_BYTES = 32_000_000
IGNORED_NAMED = 30


class Server:
    def __init__(self, gateway: Gateway, settings: "Settings") -> None:
        self._gateway, self._settings = gateway, settings
        self._attempts = Attempts(gateway)

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        app = web.Application(middlewares=[self._guard], client_max_size=MAX_BODY_BYTES)
        app.router.add_post("/v1/chat/completions", self._complete)
        app.router.add_get("/v1/models", self._list_models)
        app.router.add_get("/v1/models/{id:.+}", self._show_model)
        self._gateway.listeners.append(self._attempts.hear)
        try:
            async with serving(app, self._settings.host, self._settings.port):
                yield
        finally:
            self._gateway.listeners.remove(self._attempts.hear)

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if not bears(request, self._settings.token.get_secret_value()):
                text = tr("The API key must be the `token` of [plugins.api].")
                raise ApiError(401, "invalid_api_key", text)
            return await handler(request)
        except ApiError as error:
            return error.response()
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
            text = tr("Raven serves POST /v1/chat/completions and GET /v1/models.")
            return ApiError(error.status, "unknown_url", text).response()
        except Exception as error:
            self._gateway.tell(explain(error), source=CHANNEL)
            failed = Reply(status="failed", session="", trace="")
            return ApiError.of(failed, stopping=False).response()

    async def _list_models(self, http: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [self._model()]})

    async def _show_model(self, http: web.Request) -> web.Response:
        if http.match_info["id"] != MODEL:
            raise ApiError(404, "model_not_found", tr("The only model is {name!r}.", name=MODEL))
        return web.json_response(self._model())

    def _model(self) -> Json:
        created = int(self._gateway.started.timestamp())
        return {"id": MODEL, "object": "model", "created": created, "owned_by": "raven"}

    async def _complete(self, http: web.Request) -> web.StreamResponse:
        body = await _body_of(http)
        asked, mark = read_body(body), Mark.of(http, body)
        request = await self._request(asked)
        completion = Completion(int(self._gateway.clock.now().timestamp()))
        headers = _headers(asked)
        if not asked.stream:
            reply = await self._answer(request, mark)
            self._attempts.delivered(mark)
            return web.json_response(completion.whole(reply), headers=headers)
        preview = Preview(self._settings.stream_after)
        stream = Stream(http, completion, preview, headers)
        usage = bool(asked.stream_options and asked.stream_options.include_usage)
        turn = asyncio.create_task(self._answer(request, mark, preview.see))
        try:
            with suppress(ConnectionError):
                await stream.follow(turn, self._settings.keep_alive_seconds, usage)
                self._attempts.delivered(mark)
        finally:
            turn.cancel()
        return stream.response

    async def _request(self, asked: Asked) -> ApiRequest:
        *history, new = await asked.conversation()
        if asked.user:
            session = await self._gateway.mailbox.session_of(f"{CHANNEL}:{asked.user}")
        else:
            session = f"{CHANNEL}-{token_hex(8)}"
            self._refuse_commands(new.text)
        actor = Actor(channel=CHANNEL, chat=asked.user or "")
        plain = self._gateway.raven.request(
            new.text, session=session, images=new.images, actor=actor, ephemeral=not asked.user
        )
        return ApiRequest(**vars(plain), instructions=asked.instructions, history=tuple(history))

    def _refuse_commands(self, text: str) -> None:
        """They would act on a session that ends with the request."""
        if (command := self._gateway.raven.command_in(text)) and not command.expands:
            name = f"/{command.name}"
            raise invalid("user", tr("{name} needs a conversation. Name one here.", name=name))

    async def _answer(
        self, request: ApiRequest, mark: Mark, watcher: Watcher | None = None
    ) -> Reply:
        try:
            reply = await self._attempts.run(request, mark, watcher)
        except RavenError as error:
            self._gateway.tell(str(error), source=CHANNEL)
            reply = Reply(status="failed", session=request.session, trace=request.id)
        if reply.files:
            files = tuple(File(request.workspace / file.path) for file in reply.files)
            reply = replace(reply, files=files)
        return answered(reply, self._gateway.inbox.closing)


async def _body_of(http: web.Request) -> bytes:
    try:
        with suppress(web.HTTPRequestEntityTooLarge):
            if (http.content_length or 0) <= MAX_BODY_BYTES:
                return await http.read()
    except web.RequestPayloadError:
        raise invalid(None, tr("The body is not encoded as its headers say.")) from None
    text = tr("A request may have {most:,} bytes at most.", most=MAX_BODY_BYTES)
    raise ApiError(413, "too_large", text)


def _headers(asked: Asked) -> dict[str, str]:
    names = [name[:40] for name in asked.ignored if name.isascii() and name.isidentifier()]
    return {"x-raven-ignored": ", ".join(names[:IGNORED_NAMED])} if names else {}
