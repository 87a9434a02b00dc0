"""Which address and key litellm is given. Left alone, it sends any key to any address."""

import os

from raven_kernel import ConfigError, Model, suggest, tr
from raven_litellm.library import NO_KEY, VENDORS, litellm
from raven_litellm.routes import route_of

# These print a code on stdout and wait for a browser.
INTERACTIVE = ("chatgpt", "github_copilot")
# These sign a request with the machine's cloud credentials, whatever key they are given.
SELF_SIGNING = (
    "vertex_ai",
    "vertex_ai_beta",
    "sagemaker",
    "sagemaker_chat",
    "sagemaker_nova",
    "oci",
    "sap",
    "watsonx",
    "watsonx_text",
)
OPENAI_ITSELF = ("openai", "text-completion-openai")


def access(model: Model) -> tuple[str | None, str | None]:
    """The address and the key. For one that is `None`, litellm reads the vendor's variables."""
    route = route_of(model)
    vendor, url = route.partition("/")[0], model.base_url
    _check_vendor(vendor, model)
    if url and vendor == "anthropic":
        url = url.removesuffix("/v1")
    if model.api_key:
        return url, model.api_key.get_secret_value()
    if url and url != _usual_address(route):
        return url, NO_KEY
    return url, os.environ.get("OPENAI_API_KEY") if vendor in OPENAI_ITSELF else None


def _usual_address(route: str) -> str | None:
    try:
        return (litellm.get_llm_provider(route)[3] or "").rstrip("/")
    except Exception:  # it raises whatever it likes for a vendor that has no address of its own
        return None


def _check_vendor(vendor: str, model: Model) -> None:
    if vendor not in VENDORS:
        hint = suggest(vendor, [*VENDORS, "local", "litellm"])
        text = tr(
            "The model {model} names no provider that is known. "
            "{hint} A model on a compatible server is openai/MODEL, with base_url.",
            model=model.model,
            hint=hint,
        )
        raise ConfigError(text)
    if vendor in INTERACTIVE:
        text = tr(
            "The provider {name} needs a sign-in through a browser, which Raven does not "
            "offer. Choose a provider that takes a key.",
            name=vendor,
        )
        raise ConfigError(text)
    if vendor in SELF_SIGNING and model.base_url:
        text = tr(
            "The provider {name} would send this machine's cloud credentials to base_url. "
            "Remove base_url, and use the vendor's own variable for the address.",
            name=vendor,
        )
        raise ConfigError(text)
