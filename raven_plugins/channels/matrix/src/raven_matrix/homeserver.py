"""Calls to the client-server API, and what its errors mean."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from pydantic import HttpUrl

from raven_channels import RetryLater, Undeliverable
from raven_kernel import Json, RavenError, in_thread, tr, visible

if TYPE_CHECKING:
    import httpx2

LOOPBACK = {"localhost", "127.0.0.1", "[::1]"}
QUIET_SECONDS = 60
UNSAID_WAIT_SECONDS = 5
LONGEST_WAIT_SECONDS = 3600
# Any other code, or none, may come from a proxy or from a state that the server's keeper can mend.
FINAL = {"M_FORBIDDEN", "M_NOT_FOUND", "M_TOO_LARGE", "M_BAD_JSON", "M_INVALID_PARAM", "M_UNKNOWN"}


class SignedOut(RavenError):
    """After a `soft` sign-out, the device and its keys still exist."""

    def __init__(self, message: str, soft: bool) -> None:
        super().__init__(message)
        self.soft = soft


def path(*parts: str, api: str = "client/v3") -> str:
    return "/".join(["_matrix", api, *(quote(part, safe="") for part in parts)])


class Homeserver:
    def __init__(self, url: HttpUrl) -> None:
        self._url, self.name = url, f"{url.host}:{url.port}"
        self.token = ""
        self._client: httpx2.AsyncClient | None = None
        self._opening = asyncio.Lock()

    async def aclose(self) -> None:
        if self._client:
            await self._client.aclose()

    async def get(self, *parts: str, **params: str | int) -> Any:
        return await self.call("GET", path(*parts), params=params)

    async def post(self, *parts: str, body: Json) -> Any:
        return await self.call("POST", path(*parts), json=body)

    async def put(self, *parts: str, body: Json) -> Any:
        return await self.call("PUT", path(*parts), json=body)

    async def keys_of(self, *users: str) -> Any:
        return await self.post("keys", "query", body={"device_keys": {each: [] for each in users}})

    async def call(self, method: str, path: str, **options: Any) -> Any:
        async with self.stream(method, path, **options) as response:
            try:
                return json.loads(await response.aread())
            except ValueError:
                raise self._not_matrix() from None

    @asynccontextmanager
    async def stream(
        self, method: str, path: str, **options: Any
    ) -> AsyncIterator["httpx2.Response"]:
        async with self._opening:
            self._client = self._client or await in_thread(self._open)
        import httpx2

        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        headers |= options.pop("headers", {})
        try:
            async with self._client.stream(method, path, headers=headers, **options) as response:
                if not response.is_success:
                    await response.aread()
                    raise self._error(response)
                yield response
        except httpx2.HTTPError as error:
            # A protocol error quotes the header that it dislikes, which may be the token.
            why = str(error) if isinstance(error, httpx2.NetworkError) else ""
            text = tr(
                "The homeserver at {server} cannot be reached: {why}",
                server=self.name,
                why=why or type(error).__name__,
            )
            raise RavenError(text) from None

    def _open(self) -> "httpx2.AsyncClient":
        import httpx2

        return httpx2.AsyncClient(
            base_url=str(self._url), timeout=QUIET_SECONDS, trust_env=self._url.host not in LOOPBACK
        )

    def _error(self, response: "httpx2.Response") -> RavenError:
        status, said = response.status_code, {}
        with suppress(ValueError, TypeError):
            said = dict(response.json())
        code = str(said.get("errcode", ""))
        text = tr(
            "The homeserver at {server} answered {status}: {why}",
            server=self.name,
            status=f"{status} {visible(code[:40])}".strip(),
            why=visible(str(said.get("error", response.reason_phrase))[:200]),
        )
        if status == 429:
            return RetryLater(_wait(response.headers.get("Retry-After", ""), said), text)
        if code == "M_UNKNOWN_TOKEN":
            return SignedOut(text, said.get("soft_logout") is True)
        if status == 413 or (status in (400, 403, 404) and code in FINAL):
            return Undeliverable(text)
        if response.is_redirect or (status in (404, 405) and not code):
            return self._not_matrix()
        return RavenError(text)

    def _not_matrix(self) -> RavenError:
        text = tr(
            "{server} does not answer as a Matrix homeserver. Check plugins.matrix.homeserver.",
            server=self.name,
        )
        return RavenError(text)


def _wait(header: str, said: Json) -> float:
    """Servers from before Matrix 1.10 name the time only in the body."""
    if header.isdecimal():
        return min(int(header), LONGEST_WAIT_SECONDS)
    if isinstance(milliseconds := said.get("retry_after_ms"), int):
        return min(milliseconds / 1000, LONGEST_WAIT_SECONDS)
    return UNSAID_WAIT_SECONDS
