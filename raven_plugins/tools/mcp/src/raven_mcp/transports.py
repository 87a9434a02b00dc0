"""The two ways to a server: a program's standard streams, and streamable HTTP."""

import os
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import anyio
import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from raven_kernel import RavenError, in_thread, make_private_folder, tr
from raven_mcp.files import Files
from raven_mcp.programs import find_program
from raven_mcp.settings import ServerSettings
from raven_process import KEEPER

MAX_EVENT_BYTES = 50_000_000
MAX_LOG_LINE = 1_000_000
# Beside the SDK's HOME, LOGNAME, PATH, SHELL, TERM and USER.
INHERITED = ("LANG", "LC_ALL", "TMPDIR", "TZ")


@asynccontextmanager
async def over_stdio(
    settings: ServerSettings,
    files: Files,
    workspace: Path,
    mask: Callable[[str], str],
    ended: Callable[[], None],
) -> AsyncIterator[Any]:
    """Under a keeper, so that no part of the server outlives Raven. Its exit calls `ended`."""
    base = folder = workspace / os.path.expanduser(settings.cwd or ".")
    args = list(settings.args)
    if not settings.cwd:
        # Launchers such as npx look for code in their folder, and the model writes the workspace.
        make_private_folder(folder := files.data)
        args = [str(base / each) if each.split("/")[0] in (".", "..") else each for each in args]
    if not folder.is_dir():
        raise RavenError(tr("its cwd, {folder}, is not a folder", folder=folder))
    parameters = StdioServerParameters(
        command=sys.executable,
        args=["-I", "-S", str(KEEPER), "--server", find_program(settings, base), *args],
        env={name: os.environ[name] for name in INHERITED if name in os.environ} | settings.env,
        cwd=folder,
    )
    relayed, incoming = anyio.create_memory_object_stream[Any]()

    async def relay(source: Any) -> None:
        with relayed, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in source:
                await relayed.send(message)
            ended()

    with _logged(files, mask) as log, relayed, incoming:
        async with (
            stdio_client(parameters, log) as (read, write),
            anyio.create_task_group() as group,
        ):
            group.start_soon(relay, read)
            yield incoming, write
            group.cancel_scope.cancel()


@contextmanager
def _logged(files: Files, mask: Callable[[str], str]) -> Iterator[TextIO]:
    """A pipe to the log, since many servers print their settings, secrets and all."""
    outlet, inlet = os.pipe()

    def copy() -> None:
        with open(outlet, encoding="utf-8", errors="replace") as pipe:
            while line := pipe.readline(MAX_LOG_LINE):
                files.add_to_log(mask(line))

    (copier := threading.Thread(target=copy, daemon=True)).start()
    try:
        with open(inlet, "w") as pipe:
            yield pipe
    finally:
        copier.join(0.5)  # a server's last words say why it exited


@asynccontextmanager
async def over_http(
    settings: ServerSettings, auth: httpx2.Auth | None, answered: Callable[[int], None]
) -> AsyncIterator[Any]:
    """`answered` gets each status, which the SDK leaves out of its errors."""

    async def watch(response: httpx2.Response) -> None:
        if response.request.method != "POST":
            return
        answered(response.status_code)
        # The protocol's word for a lost session is 404, but many servers say 400.
        refused = response.status_code == 400 and "mcp-session-id" in response.request.headers
        if refused and b"session" in (await response.aread()).lower():
            response.status_code = 404

    client = await in_thread(  # it reads the certificates
        httpx2.AsyncClient,
        headers=settings.headers,
        auth=auth,
        timeout=httpx2.Timeout(settings.connect_seconds, read=None),
        event_hooks={"response": [watch]},
    )
    async with (
        client,
        streamable_http_client(
            str(settings.url),
            http_client=client,
            max_sse_event_size=MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams
