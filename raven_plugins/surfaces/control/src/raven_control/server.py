"""The plane's HTTP server, and who may use it."""

import os
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import WSCloseCode, web
from aiohttp.typedefs import Handler

from raven_channels import bears, serving
from raven_control.address import HOST, PROTOCOL, published
from raven_control.connection import CHANNEL, Connection
from raven_control.metrics import CONTENT_TYPE, Metrics
from raven_control.plane import Plane
from raven_control.settings import Settings
from raven_gateway import Gateway
from raven_kernel import RavenError, tr

MAX_FRAME_BYTES = 8 * 2**20
MAX_CLIENTS = 64
# With any port, since a tunnel may have another.
LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)


class Server:
    def __init__(self, gateway: Gateway, settings: Settings) -> None:
        self._gateway, self._settings = gateway, settings
        self._plane, self._metrics = Plane(gateway), Metrics()
        # A new one each time, so that whoever takes the port after a crash learns nothing of use.
        self._token = secrets.token_hex(32)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        app = web.Application(middlewares=[self._guard])
        app.router.add_get("/rpc", self._connect, allow_head=False)
        app.router.add_get("/health", self._health)
        app.router.add_get("/metrics", self._expose)
        app.on_shutdown.append(self._send_away)
        async with AsyncExitStack() as stack:
            for listener in (self._plane.hear, self._metrics.hear):
                self._gateway.listeners.append(listener)
                stack.callback(self._gateway.listeners.remove, listener)
            self._gateway.connect(CHANNEL, self._plane)
            port = await stack.enter_async_context(serving(app, HOST, self._settings.port))
            self._plane.methods.url = f"http://{HOST}:{port}"
            stack.enter_context(published(self._gateway.home, port, self._token))
            yield

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Any web page can aim at loopback: from its own origin, or by rebinding its name."""
        host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
        if not LOOPBACK.fullmatch(host):
            raise web.HTTPForbidden(text=tr("The Host must be 127.0.0.1 or localhost."))
        if origin is not None and origin not in (f"http://{host}", *self._settings.origins):
            raise web.HTTPForbidden(text=tr("That origin is not in plugins.control.origins."))
        return await handler(request)

    async def _connect(self, request: web.Request) -> web.WebSocketResponse:
        header = request.headers.get("Sec-WebSocket-Protocol", "")
        offered = [each.strip() for each in header.split(",")]
        # aiohttp would log such a list, with the token in it.
        if header and PROTOCOL not in offered:
            raise web.HTTPBadRequest(text=tr("Offer the subprotocol {name}.", name=PROTOCOL))
        # A browser can set no other header on a WebSocket.
        wanted = f"bearer.{self._token}".encode()
        in_offer = any(secrets.compare_digest(os.fsencode(each), wanted) for each in offered)
        if not (in_offer or bears(request, self._token)):
            text = tr("The token is missing or wrong. Each start of the gateway makes a new one.")
            raise web.HTTPUnauthorized(text=text, headers={"WWW-Authenticate": "Bearer"})
        if len(self._plane.connections) >= MAX_CLIENTS:
            text = tr("{most} clients are connected already.", most=MAX_CLIENTS)
            raise web.HTTPServiceUnavailable(text=text)
        socket = web.WebSocketResponse(
            protocols=[PROTOCOL], max_msg_size=MAX_FRAME_BYTES, compress=False
        )
        await socket.prepare(request)
        self._plane.connections.add(connection := Connection(socket, self._plane.call))
        try:
            await connection.run()
        finally:
            self._plane.connections.discard(connection)
            # A client that reads nothing would keep the socket and its buffer for ever.
            if (transport := request.transport) and transport.get_write_buffer_size():
                transport.abort()
        return socket

    async def _send_away(self, app: web.Application) -> None:
        for each in self._plane.connections:
            each.end(WSCloseCode.GOING_AWAY)

    async def _health(self, request: web.Request) -> web.Response:
        try:
            state = (await self._plane.methods.status())["state"]
        except RavenError:
            state = "failing"
        return web.json_response(
            {"state": state}, status=200 if state in ("ok", "degraded") else 503
        )

    async def _expose(self, request: web.Request) -> web.Response:
        try:
            status = await self._gateway.status()
        except RavenError:
            raise web.HTTPServiceUnavailable from None
        status["questions"] = len(self._gateway.questions.pending)
        status["clients"] = len(self._plane.connections)
        body = self._metrics.exposition(status)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})
