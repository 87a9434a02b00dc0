"""The server's side: `POST /PEER`."""

import asyncio
import os

from aiohttp import web

from raven_channels import Doorway
from raven_kernel import RavenError, tr
from raven_webhook.payloads import read_message
from raven_webhook.settings import Peer
from raven_webhook.signing import claims_of, verify

# The largest attachment in base64, and room for a text.
MAX_BODY_BYTES = 35_000_000
LARGE_BYTES = 250_000
LARGE_AT_ONCE = 4
BODY_SECONDS = 60


class Reception:
    def __init__(self, peers: dict[str, Peer], doorway: Doorway) -> None:
        self._peers, self._doorway = peers, doorway
        # A body is held in memory before anybody knows whether its signature is right.
        self._large = asyncio.Semaphore(LARGE_AT_ONCE)
        self.app = web.Application(client_max_size=MAX_BODY_BYTES)
        self.app.router.add_post("/{peer}", self._handle)

    async def _handle(self, request: web.Request) -> web.Response:
        try:
            claims = claims_of(request.headers)
        except RavenError as error:
            return _refusal(401, str(error))
        if "Content-Encoding" in request.headers:
            return _refusal(415, tr("Send the body as it was signed, with no Content-Encoding."))
        if (size := request.content_length) is not None and size <= LARGE_BYTES:
            return await self._take(request, claims)
        if size and size > MAX_BODY_BYTES:
            return _too_large()
        async with self._large:
            return await self._take(request, claims)

    async def _take(self, request: web.Request, claims: dict[str, str]) -> web.Response:
        try:
            async with asyncio.timeout(BODY_SECONDS):
                body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            return _too_large()
        except TimeoutError:
            return _refusal(408, tr("The body took over {most} s to arrive.", most=BODY_SECONDS))
        name = request.match_info["peer"]
        # An unknown name fails as a wrong key does, so that nobody can ask which names there are.
        keys = peer.keys if (peer := self._peers.get(name)) else [os.urandom(32)]
        try:
            verify(keys, claims, body)
        except RavenError as error:
            return _refusal(401, str(error))
        try:
            message = read_message(name, claims["webhook-id"], body)
        except RavenError as error:
            return _refusal(400, str(error))
        if await self._doorway.hand_in(message):
            return web.Response(status=202)
        refusal = _refusal(503, tr("The message may not be stored. Send it again, with its id."))
        refusal.headers["Retry-After"] = "1"
        return refusal


def _too_large() -> web.Response:
    return _refusal(413, tr("A request may hold {most:,} bytes at most.", most=MAX_BODY_BYTES))


def _refusal(status: int, why: str) -> web.Response:
    return web.json_response({"error": why}, status=status)
