"""What model calls cost, in US dollars, at the list prices that genai-prices ships with."""

import re
from datetime import datetime

from raven_kernel import Usage
from raven_tracing.spans import ModelSpan
from raven_tracing.traces import Trace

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
OWN_ADDRESS = re.compile(r"@[0-9a-f]{8}$")


def cost_of(model: str, usage: Usage, when: datetime | None = None) -> float | None:
    """Of one call, since some prices rise with a request's length. `None` if it is not known.

    A bare `PROVIDER/MODEL` is taken to be at its vendor. Pass `Model.identity`, which also tells
    of a `base_url`, or use `cost_of_turn`, which knows who answered.
    """
    provider, _, name = model.partition("/")
    if provider in LOCAL or OWN_ADDRESS.search(name):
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


def cost_of_call(span: ModelSpan, trace: Trace) -> float | None:
    if span.unpriced or span.usage == Usage():
        return None
    return cost_of(span.fallback or span.model, span.usage, trace.turn.start)


def cost_of_turn(trace: Trace) -> float | None:
    """Without its children's. `None` if any answer's cost is not known."""
    costs = [cost_of_call(span, trace) for span in trace.of(ModelSpan) if span.output]
    return None if None in costs else sum(filter(None, costs), 0.0)
