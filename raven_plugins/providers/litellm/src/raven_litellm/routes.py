"""Names of models, as far as they can be known without litellm."""

from raven_kernel import ConfigError, Model, tr

DEFAULT_MODELS = {
    "GEMINI_API_KEY": "gemini/gemini-3.8-flash",
    "DEEPSEEK_API_KEY": "deepseek/deepseek-flash",
    "OPENROUTER_API_KEY": "openrouter/openai/gpt-6.2-sol",
    "XAI_API_KEY": "xai/grok-4.7",
    "MISTRAL_API_KEY": "mistral/mistral-large-latest",
    "MOONSHOT_API_KEY": "moonshot/kimi-k3",
    "ZAI_API_KEY": "zai/glm-5.4",
    "MINIMAX_API_KEY": "minimax/MiniMax-M3",
    "GROQ_API_KEY": "groq/openai/gpt-oss-120b",
    "CEREBRAS_API_KEY": "cerebras/gpt-oss-120b",
}


def route_of(model: Model) -> str:
    """The model as litellm names it: `VENDOR/MODEL`."""
    route = model.model.removeprefix("litellm/")
    vendor, _, name = route.partition("/")
    if not (vendor and name):
        raise ConfigError(
            tr("Write the model {model} as litellm/PROVIDER/MODEL.", model=model.model)
        )
    return route


def key_variable(vendor: str) -> str | None:
    ours = (key for key, route in DEFAULT_MODELS.items() if route.startswith(f"{vendor}/"))
    return next(ours, None)
