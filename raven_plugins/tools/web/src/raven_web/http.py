"""What fetching and searching share: limits on an answer, and failures in plain words."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

import httpx2

from raven_kernel import ToolError, in_thread

T = TypeVar("T")

HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; Raven)", "Accept-Encoding": "gzip, deflate"}
FAILURES = {
    httpx2.ProxyError: "the proxy refused the connection",
    httpx2.ConnectError: "no connection could be made",
    httpx2.ConnectTimeout: "no connection could be made in time",
    httpx2.DecodingError: "its compressed answer is damaged",
}


async def build(client: Callable[..., T], **options: object) -> T:
    """In a thread, since a client or transport reads the certificate store."""
    try:
        return await in_thread(client, **options)
    except (ValueError, OSError, httpx2.InvalidURL):
        raise ToolError("Cannot connect: check the proxy variables and SSL_CERT_FILE.") from None


async def read_body(response: httpx2.Response, limit: int) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > limit:
            raise ToolError(f"The answer is over {limit:,} bytes ([plugins.web] max_bytes).")
    return bytes(body)


@asynccontextmanager
async def within(seconds: float, what: str) -> AsyncIterator[None]:
    """The library's own messages are left out: they can quote the server, or a key."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise ToolError(f"{what} took over {seconds:g} s.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, ssl.SSLError) as error:
        raise ToolError(f"{what} failed: {_reason(error)}.") from None


def _reason(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return "the site's TLS certificate is not valid for it"
        cause = cause.__cause__ or cause.__context__
    return FAILURES.get(type(error), "the answer broke off or was not HTTP")  # type: ignore[arg-type]
