"""Writes a request as litellm takes it, with the caching fields that help at its vendor."""

import json
import os

from raven_kernel import Json, Model, ModelRequest
from raven_litellm.routes import route_of
from raven_wire import cache_key, chat_body

# Only Claude is marked. For Gemini, litellm would turn each step's marks into a stored cache that
# is rented by the hour, in place of the free one.
CLAUDE_VENDORS = {"anthropic", "azure_ai", "bedrock", "databricks", "openrouter", "vertex_ai"}
KEYED_VENDORS = {"mistral", "openai"}


def arguments_of(request: ModelRequest) -> Json:
    route = route_of(request.model)
    vendor, _, name = route.partition("/")
    marked = vendor in CLAUDE_VENDORS and "claude" in name.lower()
    key = cache_key(request) if _takes_a_key(request.model, vendor) else None
    body = chat_body(request, "litellm" if marked else None, model=route, prompt_cache_key=key)
    return dict(json.loads(body))


def _takes_a_key(model: Model, vendor: str) -> bool:
    """At the vendor's own address only: a compatible server may refuse the field."""
    moved = (os.environ.get(f"{vendor.upper()}_{name}") for name in ("BASE_URL", "API_BASE"))
    return vendor in KEYED_VENDORS and not (model.base_url or any(moved))
