"""Says what a failed model call means, and what to do about it."""

from raven_kernel.errors import ErrorKind, ModelError
from raven_kernel.language import phrase, tr
from raven_kernel.settings import Model

ADVICE: dict[ErrorKind, tuple[str, str]] = {
    "auth": (
        phrase("{model} did not accept the credentials"),
        phrase("Set api_key, or RAVEN_API_KEY."),
    ),
    "bad_request": (
        phrase("{model} rejected the request"),
        phrase("Check the model's settings, or try another model."),
    ),
    "billing": (
        phrase("{model} wants payment"),
        phrase("Add credit to the account, or choose another model."),
    ),
    "image": (
        phrase("{model} refused an image"),
        phrase("Choose a model that can see, or leave the image out."),
    ),
    "incomplete": (phrase("{model} broke off its answer"), phrase("Try again.")),
    "network": (
        phrase("{model} could not be reached"),
        phrase("Check base_url, the network and any proxy variables."),
    ),
    "not_found": (phrase("{model} was not found"), phrase("Check the model's name and base_url.")),
    "overflow": (
        phrase("{model} has too small a context window"),
        phrase("Send less at once, or choose a larger model."),
    ),
    "rate_limit": (
        phrase("{model} hit a rate limit"),
        phrase("Wait and try again, or add [[fallbacks]] to the settings."),
    ),
    "server": (
        phrase("{model} had a server error"),
        phrase("Try again later, or add [[fallbacks]] to the settings."),
    ),
    "timeout": (phrase("{model} timed out"), phrase("Try again, or raise timeout_seconds.")),
}


def headline(model: Model, error: ModelError) -> str:
    return tr(ADVICE[error.kind][0], model=model.model)


def report(model: Model, error: ModelError) -> str:
    what = tr("{failure} ({detail}).", failure=headline(model, error), detail=str(error)[:600])
    if error.retry_after:
        what += " " + tr("It asks for a wait of {seconds:.0f} s.", seconds=error.retry_after)
    return f"{what} {tr(ADVICE[error.kind][1])}"
