"""The client's side: one signed request, and what its answer means."""

import time
from calendar import timegm
from contextlib import suppress
from email.utils import parsedate_to_datetime
from io import BytesIO

import aiohttp

from raven_channels import RetryLater, Undeliverable
from raven_kernel import RavenError, tr
from raven_webhook.settings import Peer
from raven_webhook.signing import signed

SILENCE_SECONDS = 30
LONGEST_WAIT = 3600
LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
# These refuse the letter itself. A 401 or a 404 may pass with a deployment or a new secret.
PERMANENT = (400, 410, 413, 415, 422)


async def send(name: str, peer: Peer, id: str, body: bytes) -> None:
    """An error names the peer and not its address, which may hold a token."""
    headers = {"Content-Type": "application/json", "User-Agent": "raven"}
    headers |= signed(peer.keys, id, body)
    timeout = aiohttp.ClientTimeout(connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout, trust_env=peer.url.host not in LOOPBACK) as http,
            http.post(
                str(peer.url), data=BytesIO(body), headers=headers, allow_redirects=False
            ) as answer,
        ):
            status, wait = answer.status, _seconds(answer.headers.get("Retry-After", ""))
    except aiohttp.ClientError as error:
        why = error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
        raise RavenError(tr("Cannot reach {name}: {why}", name=name, why=why)) from None
    if 200 <= status < 300:
        return
    text = tr("{name} answered with status {status}.", name=name, status=status)
    if status in PERMANENT:
        raise Undeliverable(text)
    if 300 <= status < 400:
        text += " " + tr("Redirects are not followed: set its url to the new address.")
    raise RetryLater(min(wait, LONGEST_WAIT), text) if wait > 0 else RavenError(text)


def _seconds(retry_after: str) -> float:
    """0 if it names no time."""
    with suppress(ValueError, OverflowError):
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        return timegm(parsedate_to_datetime(retry_after).utctimetuple()) - time.time()
    return 0
