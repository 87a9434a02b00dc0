"""Posts a request and streams the events of its answer."""

import asyncio
import json
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from raven_kernel import ConfigError, Json, ModelError, tr
from raven_wire.failures import classify, hiding

if TYPE_CHECKING:
    import httpx2

CONNECT_SECONDS = 10
KEEP_SECONDS = 60
LOOKUP_SECONDS = 3
MAX_ANSWER_BYTES = 200_000_000
MAX_ERROR_BYTES = 100_000
# What is said to a model on this machine must not leave it by way of a proxy.
LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
SECRET_HEADERS = ("authorization", "x-api-key", "api-key")


class Http:
    """A pool of connections, opened at first use. Proxies come from the environment."""

    def __init__(self, *, proxies: bool = True) -> None:
        self._proxies = proxies
        self._has_connected = False
        self._client: httpx2.AsyncClient | None = None

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()

    async def events(
        self, url: str, headers: Mapping[str, str], body: bytes, seconds: float
    ) -> AsyncGenerator[Json]:
        """Each server-sent event's JSON, or the one object of an answer that is not streamed.

        `seconds` bounds each silence. Wrap the generator in `aclosing`.
        """
        import httpx2

        client = self._open()
        timeout = httpx2.Timeout(seconds, connect=min(seconds, CONNECT_SECONDS))
        secrets = [value for name, value in headers.items() if name.lower() in SECRET_HEADERS]
        with hiding(secrets), _as_model_errors(url, seconds):
            request = httpx2.Request(
                "POST",
                url,
                content=body,
                headers={"Content-Type": "application/json", "User-Agent": "raven", **headers},
                extensions={"timeout": timeout.as_dict()},
            )
            try:
                response = await client.send(request, stream=True)
            except (httpx2.RemoteProtocolError, httpx2.ReadError):
                # The server may have closed a kept connection just as it was used again.
                if not self._has_connected:
                    raise
                response = await client.send(request, stream=True)
            self._has_connected = True
            try:
                if not response.is_success:
                    refusal = await _read(response, MAX_ERROR_BYTES)
                    raise classify(response.status_code, _parse(refusal), response.headers)
                if "event-stream" not in response.headers.get("content-type", "").lower():
                    yield _event(await _read(response, MAX_ANSWER_BYTES))
                    return
                stream = aiter(httpx2.EventSource(response, max_event_size=MAX_ANSWER_BYTES))
                async for event in stream:
                    if response.num_bytes_downloaded > MAX_ANSWER_BYTES:
                        raise ModelError("bad_request", tr("its answer does not end"))
                    if event.data.strip() == "[DONE]":
                        await _drain(stream)
                        return
                    if event.data:
                        yield _event(event.data)
            finally:
                await response.aclose()

    async def look_up(self, url: str, headers: Mapping[str, str], also: int = 0) -> Json:
        """An object that the endpoint need not offer. Any failure but `also` gives an empty one."""
        import httpx2

        with suppress(
            httpx2.HTTPError, httpx2.InvalidURL, ValueError, RecursionError, TimeoutError
        ):
            async with asyncio.timeout(LOOKUP_SECONDS):
                response = await self._open().get(url, headers=headers)
            counts = response.is_success or response.status_code == also
            if counts and isinstance(found := response.json(), dict):
                return found
        return {}

    def _open(self) -> "httpx2.AsyncClient":
        from urllib.request import getproxies

        import httpx2

        if self._client is None:
            # The spine's pools bound the turns, so a second bound here would only queue them.
            limits = httpx2.Limits(max_connections=None, keepalive_expiry=KEEP_SECONDS)
            try:
                direct = self._direct()
                self._client = httpx2.AsyncClient(
                    trust_env=self._proxies,
                    limits=limits,
                    transport=None if direct and self._proxies and getproxies() else direct,
                    mounts={f"all://{host}": direct for host in LOOPBACK},
                )
            except (ValueError, OSError, httpx2.InvalidURL) as error:
                text = tr(
                    "Cannot set up connections ({why}): check the proxy variables and "
                    "SSL_CERT_FILE.",
                    why=error,
                )
                raise ConfigError(text) from None
        return self._client

    def _direct(self) -> "httpx2.AsyncBaseTransport | None":
        """A process that serves HTTP has loaded aiohttp. To a one-shot, that would cost more."""
        if "aiohttp" not in sys.modules:
            return None
        from raven_wire.direct import Direct

        return Direct(self._proxies, KEEP_SECONDS)


@contextmanager
def _as_model_errors(url: str, seconds: float) -> Iterator[None]:
    import httpx2

    try:
        yield
    except httpx2.ConnectTimeout:
        raise ModelError("network", tr("{host}: no connection", host=_host(url))) from None
    except httpx2.TimeoutException:
        raise ModelError(
            "timeout", tr("{host} was silent for {seconds:g} s", host=_host(url), seconds=seconds)
        ) from None
    except httpx2.InvalidURL:
        raise ConfigError(tr("The endpoint's address is not valid: check base_url.")) from None
    except httpx2.HTTPError as error:
        detail = str(error) or type(error).__name__
        raise ModelError("network", f"{_host(url)}: {detail}") from None


async def _read(response: "httpx2.Response", limit: int) -> str:
    content = bytearray()
    async for chunk in response.aiter_bytes():
        content += chunk
        if len(content) > limit:
            break
    return content.decode(errors="replace")


async def _drain(stream: AsyncIterator[object]) -> None:
    """Only a connection that was read to its end is used again."""
    with suppress(TimeoutError):
        async with asyncio.timeout(1):
            async for _ in stream:
                pass


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _event(text: str) -> Json:
    event = _parse(text)
    if not isinstance(event, dict):
        if text.lstrip().startswith("<"):
            raise ModelError("not_found", tr("the address gave a web page; it may lack /v1"))
        raise ModelError(
            "incomplete", tr("it sent something other than a JSON object: {text!r}", text=text)
        )
    if event.get("error") or event.get("type") == "error":
        raise classify(None, event)
    return event


def _host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]
