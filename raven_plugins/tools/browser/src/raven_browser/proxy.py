"""A SOCKS5 proxy on loopback. Every connection of a page ends here, and leaves by the guard."""

import asyncio
from asyncio import StreamReader, StreamWriter
from base64 import b64encode
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from typing import Self
from urllib.parse import unquote, urlsplit

from playwright.async_api import ProxySettings

from raven_kernel import ToolError
from raven_web import Address, Route

CONNECT_SECONDS = 8
NO_AUTHENTICATION = b"\5\0"
CONNECT_BY_NAME = b"\5\1\0\3"  # Chromium sends a number as a name, too
GRANTED, REFUSED = (b"\5" + code + b"\0\1" + bytes(6) for code in (b"\0", b"\2"))
BROKEN = (OSError, EOFError, ValueError, asyncio.LimitOverrunError)

Router = Callable[[Address], Awaitable[Route]]
Streams = tuple[StreamReader, StreamWriter]


class Proxy:
    """Without a router it refuses everything."""

    _server: asyncio.Server

    def __init__(self, router: Router | None) -> None:
        self.refusals: dict[tuple[str, int], str] = {}
        self._router = router
        self._tasks: set[asyncio.Task[None]] = set()

    @classmethod
    async def start(cls, router: Router | None) -> Self:
        proxy = cls(router)
        proxy._server = await asyncio.start_server(proxy._accept, "127.0.0.1", 0)
        return proxy

    @property
    def settings(self) -> ProxySettings:
        port = self._server.sockets[0].getsockname()[1]
        # Unless it is told this, Chromium goes straight to loopback and link-local addresses.
        return {"server": f"socks5://127.0.0.1:{port}", "bypass": "<-loopback>"}

    def close(self) -> None:
        self._server.close()
        for task in self._tasks:
            task.cancel()

    def _accept(self, reader: StreamReader, writer: StreamWriter) -> None:
        self._tasks.add(task := asyncio.create_task(self._serve(reader, writer)))
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, reader: StreamReader, writer: StreamWriter) -> None:
        with closing(writer), suppress(*BROKEN):
            await reader.readexactly((await reader.readexactly(2))[1])
            writer.write(NO_AUTHENTICATION)
            if await reader.readexactly(4) != CONNECT_BY_NAME or self._router is None:
                return
            host = (await reader.readexactly((await reader.readexactly(1))[0])).decode("ascii")
            port = int.from_bytes(await reader.readexactly(2))
            try:
                scheme = "http" if port == 80 else "https"
                address = Address.parse(f"{scheme}://{_authority(host, port)}")
                far_reader, far_writer = await _connect(await self._router(address), port)
            except ToolError as error:
                self.refusals[host, port] = str(error)
                writer.write(REFUSED)
                return
            self.refusals.pop((host, port), None)
            writer.write(GRANTED)
            await asyncio.gather(_pump(reader, far_writer), _pump(far_reader, writer))


async def _connect(route: Route, port: int) -> Streams:
    for host in route.hosts:
        with suppress(*BROKEN):
            async with asyncio.timeout(CONNECT_SECONDS):
                if route.proxy:
                    return await _tunnel(route.proxy, _authority(host, port))
                return await asyncio.open_connection(host, port)
    raise ToolError(f"No connection could be made{' through the proxy' if route.proxy else ''}.")


async def _tunnel(proxy: str, target: str) -> Streams:
    parts = urlsplit(proxy)
    if parts.scheme not in ("http", "https"):
        raise ToolError("The browser can use only an http or https proxy.")
    lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
    if parts.username:
        login = unquote(f"{parts.username}:{parts.password or ''}")
        lines.append(f"Proxy-Authorization: Basic {b64encode(login.encode()).decode()}")
    secure = parts.scheme == "https"
    port = parts.port or (443 if secure else 80)
    reader, writer = await asyncio.open_connection(parts.hostname, port, ssl=secure or None)
    try:
        writer.write("\r\n".join([*lines, "", ""]).encode())
        if (await reader.readuntil(b"\r\n\r\n"))[8:10] != b" 2":
            raise ConnectionRefusedError
    except BaseException:
        writer.close()
        raise
    return reader, writer


async def _pump(reader: StreamReader, writer: StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()


def _authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
