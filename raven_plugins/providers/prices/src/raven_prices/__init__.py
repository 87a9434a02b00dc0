"""What model calls cost, in US dollars: at the user's own price, or at genai-prices' list price."""

import os
from datetime import datetime

from raven_kernel import Model, Price, Usage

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


def cost_of(model: Model, usage: Usage, when: datetime | None = None) -> float | None:
    """Of one call, since some prices rise with a request's length. `None` if it is not known."""
    if model.price:
        return _at(model.price, usage)
    return None if has_own_address(model) else list_cost(model.model, usage, when)


def has_own_address(model: Model) -> bool:
    """There, the vendor's price does not hold."""
    variables = (f"{model.provider.upper()}_{name}" for name in ("BASE_URL", "API_BASE"))
    return bool(model.base_url) or any(map(os.environ.get, variables))


def list_cost(model: str, usage: Usage, when: datetime | None = None) -> float | None:
    """What the vendor of `PROVIDER/MODEL` asks."""
    provider, _, name = model.partition("/")
    if provider in LOCAL:
        return None
    import genai_prices

    vendor = VENDORS.get(provider, provider)
    try:
        counts = genai_prices.Usage(**vars(usage))
        price = genai_prices.calc_price(
            counts, name, provider_id=vendor, genai_request_timestamp=when
        )
    except (LookupError, ValueError):
        return None
    # The library guesses at a provider from part of its name, as in `custom_openai`.
    return float(price.total_price) if price.provider.id == vendor else None


def _at(price: Price, usage: Usage) -> float:
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    parts = (
        (usage.input_tokens - read - written, price.input),
        (read, price.cache_read),
        (written, price.cache_write),
        (usage.output_tokens, price.output),
    )
    return sum(n * (price.input if rate is None else rate) for n, rate in parts) / 1e6
