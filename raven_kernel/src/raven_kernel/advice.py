"""Says what a failed model call means, and what to do about it."""

from raven_kernel.errors import ErrorKind, ModelError
from raven_kernel.settings import Model

ADVICE: dict[ErrorKind, tuple[str, str]] = {
    "auth": ("did not accept the credentials", "Set api_key, or RAVEN_API_KEY."),
    "bad_request": ("rejected the request", "Check the model's settings, or try another model."),
    "billing": ("wants payment", "Add credit to the account, or choose another model."),
    "image": ("refused an image", "Choose a model that can see, or leave the image out."),
    "incomplete": ("broke off its answer", "Try again."),
    "network": ("could not be reached", "Check base_url, the network and any proxy variables."),
    "not_found": ("was not found", "Check the model's name and base_url."),
    "overflow": ("has too small a context window", "Send less at once, or choose a larger model."),
    "rate_limit": ("hit a rate limit", "Wait and try again, or add [[fallbacks]] to the settings."),
    "server": ("had a server error", "Try again later, or add [[fallbacks]] to the settings."),
    "timeout": ("timed out", "Try again, or raise timeout_seconds."),
}


def headline(model: Model, error: ModelError) -> str:
    return f"{model.model} {ADVICE[error.kind][0]}"


def report(model: Model, error: ModelError) -> str:
    wait = f" It asks for a wait of {error.retry_after:.0f} s." if error.retry_after else ""
    return f"{headline(model, error)} ({str(error)[:600]}).{wait} {ADVICE[error.kind][1]}"
