"""The HTTP API of EverOS 1.5.

A scope is both a project and a user there, and each note is a session of its own: the server
retells what it is given, and the session is what ties its episode to the note.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pydantic import HttpUrl

from raven_kernel import Json, RavenError, shorten, tr
from raven_memory import Entry

if TYPE_CHECKING:
    import httpx2

MOST_RESULTS = 100
LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
CALL_SECONDS = 120


class Server:
    def __init__(self, url: HttpUrl) -> None:
        self._url = url
        self.name = f"{url.host}:{url.port}"
        """Without the address's password."""
        self._client: httpx2.AsyncClient | None = None

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()

    async def health(self, seconds: float) -> Json:
        return await self._call("health", None, seconds)

    async def add(self, app: str, note: Entry, milliseconds: int) -> None:
        """Into the session's buffer, where it waits for `flush`."""
        message = {"sender_id": note.scope, "role": "user", "content": note.text}
        body = {"messages": [message | {"timestamp": milliseconds}], "defer_extraction": True}
        await self._call("api/v2/memory/add", _session(app, note) | body, CALL_SECONDS)

    async def flush(self, app: str, note: Entry) -> None:
        await self._call("api/v2/memory/flush", _session(app, note), CALL_SECONDS)

    async def indexed(self, app: str, scope: str, keys: Sequence[str]) -> set[str]:
        filters = {"session_id": {"in": list(keys)}}
        query = {"memory_type": "episode", "page_size": MOST_RESULTS, "filters": filters}
        return set(await self._episodes("get", app, scope, query, CALL_SECONDS))

    async def search(
        self, app: str, scope: str, query: Json, limit: int, seconds: float
    ) -> dict[str, float]:
        """The notes' keys, with their scores."""
        query = query | {"top_k": min(limit, MOST_RESULTS)}
        return await self._episodes("search", app, scope, query, seconds)

    async def _episodes(
        self, verb: str, app: str, scope: str, query: Json, seconds: float
    ) -> dict[str, float]:
        owner = {"app_id": app, "project_id": scope, "user_id": scope}
        answer = await self._call(f"api/v2/memory/{verb}", owner | query, seconds)
        try:
            worst_first = reversed(answer["data"]["episodes"])
            return {str(each["session_id"]): float(each.get("score", 0)) for each in worst_first}
        except (LookupError, TypeError, ValueError):
            raise self._stranger() from None

    async def _call(self, path: str, body: Json | None, seconds: float) -> Json:
        import httpx2

        try:
            self._client = self._client or httpx2.AsyncClient(
                base_url=str(self._url), timeout=None, trust_env=self._url.host not in LOOPBACK
            )
            async with asyncio.timeout(seconds):
                response = await self._client.request("POST" if body else "GET", path, json=body)
        except TimeoutError:
            text = tr(
                "EverOS at {server} gave no answer in {seconds:g} s.",
                server=self.name,
                seconds=seconds,
            )
            raise RavenError(text) from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
            text = tr("EverOS at {server} cannot be reached: {why}", server=self.name, why=error)
            raise RavenError(text) from None
        answer: Any = None
        with suppress(ValueError, RecursionError):
            answer = response.json()
        if not response.is_success:
            why = response.reason_phrase
            with suppress(LookupError, TypeError):
                why = shorten(str(answer["error"]["message"]), 300)
            text = tr(
                "EverOS at {server} answered {status}: {why}",
                server=self.name,
                status=response.status_code,
                why=why,
            )
            raise RavenError(text)
        if not isinstance(answer, dict):
            raise self._stranger()
        return answer

    def _stranger(self) -> RavenError:
        return RavenError(tr("What answers at {server} is not EverOS.", server=self.name))


def _session(app: str, note: Entry) -> Json:
    return {"app_id": app, "project_id": note.scope, "session_id": note.key}
