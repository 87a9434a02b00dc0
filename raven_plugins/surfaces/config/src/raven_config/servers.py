"""Asks the model servers on this machine what they have: on loopback, and never by proxy."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from raven_config.proving import loopback_host
from raven_kernel import Json
from raven_wire import Http

# They are listed beside the others, but cannot chat, or do not run on this machine.
UNFIT = re.compile(r"embed|rerank|^bge-|minilm|[:-]cloud$", re.IGNORECASE)


def local_address(text: str, port: int) -> str | None:
    """Reads `[SCHEME://][HOST][:PORT]` as Ollama does. `None` unless it is on this machine."""
    text = text.strip().strip("\"'").strip().rstrip("/").removesuffix("/v1")
    with suppress(ValueError):
        text = f"[{text}]" if ip_address(text).version == 6 else text
    with suppress(ValueError):
        parts = urlsplit(text if "://" in text else f"http://{text}")
        # A server that listens everywhere is found on loopback too.
        everywhere = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
        host = everywhere.get(parts.hostname or "") or parts.hostname or ""
        usual = {"http": 80, "https": 443}.get(parts.scheme) if "://" in text else port
        place = f"[{host}]" if ":" in host else host
        url = f"{parts.scheme}://{place}:{parts.port or usual}{parts.path}/v1"
        return url if usual and loopback_host(url) else None
    return None


def models_at(urls: Sequence[str]) -> list[list[str]]:
    """For each server, its chat models. Whatever else listens there has none."""
    pages = _look_up([f"{url}/models" for url in urls])
    return [
        [name for name in each if isinstance(name, str) and name and not UNFIT.search(name)]
        for each in map(_names, pages)
    ]


def _names(page: Json) -> list[object]:
    """A llama.cpp that has a key lists nothing without it, and serves its model under any name."""
    if isinstance(error := page.get("error"), dict) and error.get("type") == "authentication_error":
        return ["default"]
    return [entry.get("id") for entry in _entries(page, "data")]


def loaded_window(url: str, model: str) -> int | None:
    """Ollama cuts a long request without a word, and tells its window only once a model runs."""
    (page,) = _look_up([url.removesuffix("/v1") + "/api/ps"])
    for entry in _entries(page, "models"):
        size = entry.get("context_length")
        if entry.get("name") in (model, f"{model}:latest") and isinstance(size, int):
            return size if size >= 1000 else None
    return None


def _entries(page: Json, name: str) -> list[Json]:
    listed: Any = page.get(name)
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def _look_up(urls: Sequence[str]) -> list[Json]:
    async def all_at_once() -> list[Json]:
        http = Http(proxies=False)
        try:
            return await asyncio.gather(*(http.look_up(url, {}, also=401) for url in urls))
        finally:
            await http.close()

    return asyncio.run(all_at_once())
