"""One small call that shows whether a model works."""

import os
from ipaddress import ip_address
from urllib.parse import urlsplit

from raven_kernel import Message, Model, ModelRequest, Raven, Turn, tool, tr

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


def proxy_in_the_way(url: str | None) -> tuple[str, str] | None:
    """The trouble and its mend, if a server on this machine would be called through a proxy."""
    from urllib.request import getproxies, proxy_bypass

    host = loopback_host(url)
    if not (url and host and getproxies().keys() & {urlsplit(url).scheme, "all"}):
        return None
    if proxy_bypass(urlsplit(url).netloc.rpartition("@")[2]) or proxy_bypass(host):
        return None
    name = "no_proxy" if "no_proxy" in os.environ else "NO_PROXY"
    return (
        tr("Requests to {host} go through the proxy that the environment names.", host=host),
        tr("Add {host} to the variable {name}.", host=host, name=name),
    )
