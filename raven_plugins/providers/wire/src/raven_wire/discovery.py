"""Asks a compatible server which models it has, and how large their windows are."""

import asyncio
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from raven_kernel import Json
from raven_wire.endpoint import Endpoint
from raven_wire.http import Http

# The size that the server runs with comes before the size that the model was trained for.
WINDOW_FIELDS = (
    "n_ctx",
    "max_model_len",
    "loaded_context_length",
    "max_input_tokens",
    "context_length",
    "context_window",
    "max_context_length",
)
SMALLEST_WINDOW = 256


async def discover_window(
    http: Http, endpoint: Endpoint, headers: Mapping[str, str], name: str
) -> int | None:
    """`endpoint` is the one that has `/models`."""
    props_url = endpoint.url.partition("?")[0].removesuffix("/v1") + "/props"
    props, listing = await asyncio.gather(
        http.look_up(props_url, headers), http.look_up(endpoint.at("/models"), headers)
    )
    if props.get("role") == "router":
        props = await http.look_up(f"{props_url}?model={quote(name, safe='')}", headers)
    # llama.cpp shares its context among slots, and /props gives the size of one.
    places = [props.get("default_generation_settings"), *_entries(listing, name)]
    sizes = (place.get(key) for place in places if isinstance(place, dict) for key in WINDOW_FIELDS)
    return next((size for size in sizes if isinstance(size, int) and size >= SMALLEST_WINDOW), None)


async def discover_models(http: Http, url: str, headers: Mapping[str, str]) -> list[str]:
    return sorted(str(entry["id"]) for entry in _listed(await http.look_up(url, headers)))


def _entries(listing: Json, name: str) -> Iterator[Any]:
    for entry in (entry for entry in _listed(listing) if entry["id"] == name):
        yield from (entry.get("meta"), entry)


def _listed(listing: Json) -> list[Json]:
    listed = listing["data"] if isinstance(listing.get("data"), list) else ()
    return [entry for entry in listed if isinstance(entry, dict) and "id" in entry]
