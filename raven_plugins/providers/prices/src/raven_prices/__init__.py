"""What model calls cost, in US dollars: at the user's own price, or at genai-prices' list price."""

import os
from datetime import datetime

from raven_kernel import Model, ModelRequest, Price, Usage

__all__ = [
    "caches_for_an_hour",
    "cost_at",
    "cost_of",
    "has_own_address",
    "list_cost",
    "may_be_listed",
]

LOCAL = {"local", "ollama", "ollama_chat", "hosted_vllm", "lm_studio"}
VENDORS = {
    "bedrock": "aws",
    "cohere_chat": "cohere",
    "fireworks_ai": "fireworks",
    "gemini": "google",
    "moonshot": "moonshotai",
    "together_ai": "together",
    "vertex_ai": "google",
    "xai": "x-ai",
}
HOUR_WRITE = 2
"""What a write to the one-hour cache costs, as a multiple of input."""


def cost_of(
    model: Model, usage: Usage, when: datetime | None = None, *, hour: bool = False
) -> float | None:
    """Of one call, since some prices rise with a request's length. `None` if it is not known.

    With `hour`, what was written to the cache is kept for an hour.
    """
    if model.price:
        return cost_at(model.price, usage, hour=hour)
    return list_cost(model.model, usage, when, hour=hour) if may_be_listed(model) else None


def caches_for_an_hour(request: ModelRequest) -> bool:
    return request.caching is not None and request.caching.ttl == "1h"


def may_be_listed(model: Model) -> bool:
    """Whether a vendor's price could hold. Unlike `list_cost`, this does not load the list."""
    return _route(model.model)[0] not in LOCAL and not has_own_address(model)


def has_own_address(model: Model) -> bool:
    """There, the vendor's price does not hold."""
    provider, _ = _route(model.model)
    variables = (f"{provider.upper()}_{name}" for name in ("BASE_URL", "API_BASE"))
    return bool(model.base_url) or any(map(os.environ.get, variables))


def list_cost(
    model: str, usage: Usage, when: datetime | None = None, *, hour: bool = False
) -> float | None:
    """What the vendor of `PROVIDER/MODEL` asks."""
    if not (hour and (written := usage.cache_write_tokens)):
        return _listed(model, when, **vars(usage))
    cost = _listed(model, when, **vars(usage), cache_write_1h_tokens=written)
    if cost is None or "claude" not in model or cost != _listed(model, when, **vars(usage)):
        return cost
    # The list lacks the hour's price at some resellers. The price of input depends on the length.
    rate = (_listed(model, when, input_tokens=usage.input_tokens) or 0) / usage.input_tokens
    plain = _listed(model, when, **vars(usage) | {"cache_write_tokens": 0}) or 0
    return plain + (HOUR_WRITE - 1) * rate * written


def cost_at(price: Price, usage: Usage, *, hour: bool = False) -> float:
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    write = max(price.cache_write or 0, HOUR_WRITE * price.input) if hour else price.cache_write
    parts = (
        (max(usage.input_tokens - read - written, 0), price.input),
        (read, price.cache_read),
        (written, write),
        (usage.output_tokens, price.output),
    )
    return sum(n * (price.input if rate is None else rate) for n, rate in parts) / 1e6


def _route(model: str) -> tuple[str, str]:
    """The provider and the model's name there. litellm is only a way to one."""
    provider, _, name = model.removeprefix("litellm/").partition("/")
    return provider, name


def _listed(model: str, when: datetime | None, **counts: int) -> float | None:
    provider, name = _route(model)
    if provider in LOCAL:
        return None
    import genai_prices

    vendor = VENDORS.get(provider, provider)
    try:
        price = genai_prices.calc_price(
            genai_prices.Usage(**counts), name, provider_id=vendor, genai_request_timestamp=when
        )
    except (LookupError, ValueError):
        return None
    # The library guesses at a provider from part of its name, as in `custom_openai`.
    return float(price.total_price) if price.provider.id == vendor else None
