"""Asks the user's search engine. Its address is the user's own choice, so no guard applies."""

import json
from html import unescape
from typing import Any

import httpx2

from raven_kernel import ToolError, Turn
from raven_web.http import HEADERS, build, read_body, within
from raven_web.settings import Settings
from raven_web.trust import untrusted

MAX_QUERY_CHARACTERS = 400
MAX_SNIPPET_CHARACTERS = 800
BAD_KEY, SPENT = "check search_key", "the plan's quota is spent"
ADVICE = {
    "searxng": {403: "add json to search.formats in its settings.yml"},
    "brave": {401: BAD_KEY, 402: SPENT, 403: BAD_KEY, 422: f"{BAD_KEY}, or shorten the query"},
    "tavily": {401: BAD_KEY, 432: SPENT, 433: SPENT},
}


async def search(query: str, count: int, settings: Settings, turn: Turn) -> str:
    if not 0 < len(query := query.strip()) <= MAX_QUERY_CHARACTERS:
        raise ToolError(f"A query has 1 to {MAX_QUERY_CHARACTERS} characters.")
    engine, key = str(settings.search), settings.search_key.get_secret_value().strip()
    async with (
        within(settings.timeout_seconds, "The search"),
        await build(httpx2.AsyncClient, timeout=None, headers=HEADERS) as client,
    ):
        request = _request(client, engine, settings.search_url.rstrip("/"), key, query, count)
        response = await client.send(request, stream=True)
        body = await read_body(response, settings.max_bytes)
    if not response.is_success:
        advice = {404: "check search_url", 429: "too many searches; wait", **ADVICE[engine]}
        otherwise = "check search_url" if response.is_redirect else "try again later"
        why = advice.get(code := response.status_code, otherwise)
        raise ToolError(f"{engine} answered {code}: {why}.")
    try:
        answer = json.loads(body)
        hits = (
            (answer.get("web") or {}).get("results", []) if engine == "brave" else answer["results"]
        )
        entries = [_entry(hit, key) for hit in hits if hit.get("url")][:count]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ToolError(f"The answer is not what {engine} sends: check search_url.") from None
    return untrusted("\n\n".join(entries), turn) if entries else "Nothing was found."


def _request(
    client: httpx2.AsyncClient, engine: str, base: str, key: str, query: str, count: int
) -> httpx2.Request:
    if engine == "brave":
        return client.build_request(
            "GET",
            f"{base or 'https://api.search.brave.com'}/res/v1/web/search",
            params={"q": query, "count": count, "text_decorations": "false"},
            headers={"Accept": "application/json", "X-Subscription-Token": key},
        )
    if engine == "tavily":
        return client.build_request(
            "POST",
            f"{base or 'https://api.tavily.com'}/search",
            json={"query": query, "max_results": count},
            headers={"Authorization": f"Bearer {key}"},
        )
    address = f"{base.removesuffix('/search')}/search"
    return client.build_request("GET", address, params={"q": query, "format": "json"})


def _entry(hit: Any, key: str) -> str:
    def clean(text: str) -> str:
        return " ".join((text.replace(key, "[key]") if key else text).split())

    title = clean(unescape(hit.get("title") or ""))
    snippet = clean(unescape(hit.get("content") or hit.get("description") or ""))
    return f"{title}\n{clean(hit['url'])}\n{snippet[:MAX_SNIPPET_CHARACTERS]}".strip()
