"""One small call that shows whether a model works."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from raven_kernel import Message, Model, ModelRequest, Raven, Turn, tool

QUESTION = "Reply with the one word: ready"
# Each model answers for itself, and at once.
ALONE = {"fallbacks": [], "limits.retries": 0}


@tool
def wait() -> str:
    """Do nothing."""
    return ""


async def prove(raven: Raven, model: Model) -> None:
    """Raises `RavenError`. It offers a tool, since some models refuse a request that has one."""
    request = ModelRequest(
        model=model, messages=(Message("user", QUESTION),), tools=(wait.build(),)
    )
    await raven.models.call(request, Turn(raven, raven.request(QUESTION)))


def loopback_host(url: str | None) -> str | None:
    try:
        host = urlsplit(url or "").hostname or ""
        return host if host == "localhost" or ip_address(host).is_loopback else None
    except ValueError:
        return None
