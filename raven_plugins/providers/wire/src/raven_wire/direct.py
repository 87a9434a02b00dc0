"""Connections without a proxy, made by aiohttp, which takes far less processor time per request.

This is only a transport for httpx2, so that `Http` reads answers and errors in one way.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

import aiohttp
import httpx2
from yarl import URL

LONGEST_HEADER = 100 * 1024
# The first that fits counts.
ERRORS: dict[type[Exception], type[httpx2.TransportError]] = {
    aiohttp.ConnectionTimeoutError: httpx2.ConnectTimeout,
    TimeoutError: httpx2.ReadTimeout,
    aiohttp.ClientConnectorError: httpx2.ConnectError,
    aiohttp.NonHttpUrlClientError: httpx2.UnsupportedProtocol,
    ValueError: httpx2.LocalProtocolError,
    aiohttp.ClientError: httpx2.ReadError,
    aiohttp.http.HttpProcessingError: httpx2.RemoteProtocolError,
    OSError: httpx2.ReadError,
}


class Direct(httpx2.AsyncBaseTransport):
    def __init__(self, trust_env: bool, keep_seconds: float) -> None:
        trusted = httpx2.create_ssl_context(trust_env=trust_env)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=keep_seconds, ssl=trusted),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            auto_decompress=False,
            max_field_size=LONGEST_HEADER,
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        limits, url = request.extensions["timeout"], request.url
        with _as_httpx_errors():
            # aiohttp has no limit for a server that stops reading the request.
            async with asyncio.timeout(limits["connect"] + limits["write"] + limits["read"]):
                response = await self._session.request(
                    request.method,
                    # httpx2 has made a header of a name and password in the address.
                    URL(str(url.copy_with(userinfo=b"") if url.userinfo else url), encoded=True),
                    headers=request.headers.multi_items(),
                    data=aiohttp.BytesPayload(request.content) if request.content else None,
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(
                        connect=limits["connect"], sock_read=limits["read"]
                    ),
                )
        return httpx2.Response(response.status, headers=response.raw_headers, stream=Body(response))


class Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_httpx_errors():
            while piece := await self._response.content.readany():
                yield piece

    async def aclose(self) -> None:
        """This keeps the connection only if the answer was read to its end."""
        self._response.release()


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    try:
        yield
    except tuple(ERRORS) as error:
        same = next(ours for theirs, ours in ERRORS.items() if isinstance(error, theirs))
        # This kind would quote the whole address, whose query may hold a key.
        text = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
        raise same(text) from None
