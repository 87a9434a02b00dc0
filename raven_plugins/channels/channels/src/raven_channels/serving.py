"""An HTTP server for a plugin of the gateway."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from hmac import compare_digest
from typing import TYPE_CHECKING

from raven_kernel import RavenError, tr

if TYPE_CHECKING:
    from aiohttp import web

LAST_ANSWERS_SECONDS = 2


@asynccontextmanager
async def serving(app: "web.Application", host: str, port: int) -> AsyncIterator[int]:
    """Gives the port, which the system chooses for 0. A handler ends when its client leaves."""
    from aiohttp import web

    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    runner = web.AppRunner(
        app, access_log=None, shutdown_timeout=LAST_ANSWERS_SECONDS, handler_cancellation=True
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            text = tr(
                "Cannot listen on {host}:{port}: {why}. Choose another host or port.",
                host=host,
                port=port,
                why=os.strerror(error.errno) if (error.errno or 0) > 0 and error.errno else error,
            )
            raise RavenError(text) from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with the bytes at fault, which may be its token."""
    from aiohttp.http import HttpProcessingError
    from aiohttp.web import RequestPayloadError

    error = record.exc_info and record.exc_info[1]
    return not isinstance(error, HttpProcessingError | RequestPayloadError)


def bears(request: "web.BaseRequest", token: str) -> bool:
    """Whether the request has that bearer token."""
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return scheme.lower() == "bearer" and compare_digest(os.fsencode(given), token.encode())
