"""A configured server as Raven sees it: tools in the registry, and a connection on demand."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from raven_kernel import (
    Json,
    Notice,
    Raven,
    RavenError,
    Tool,
    ToolError,
    ToolResult,
    Turn,
    english,
    in_thread,
    tr,
)
from raven_mcp.connector import REST_SECONDS, Connector, Stalled
from raven_mcp.files import Files
from raven_mcp.listing import Listing, Offer, public_name
from raven_mcp.masking import vault_of
from raven_mcp.settings import Servers, ServerSettings
from raven_secrets import SECRETS

# Shared equally, so that what is sent does not depend on which server answers first.
DECLARED_BYTES = 2400
BYTES_OF_FRAMING = 140
LONGEST_REST_SECONDS = 1800
TEXT = {"type": "string"}
READER_OFFERS = {
    "resources": Offer(
        "Read one of this server's resources, or list them if no uri is given.",
        {"type": "object", "properties": {"uri": TEXT}},
        read_only=True,
    ),
    "prompts": Offer(
        "Get one of this server's prompts, or list them if no name is given.",
        {"type": "object", "properties": {"name": TEXT, "arguments": {"type": "object"}}},
        read_only=True,
    ),
}


@asynccontextmanager
async def running(raven: Raven) -> AsyncIterator[None]:
    configured = raven.config.plugin_settings("mcp", Servers).servers
    enabled = {name: each for name, each in configured.items() if each.enabled}
    servers = [Server(raven, name, each, enabled) for name, each in enabled.items()]
    try:
        # The hook has a time limit. A server that needs longer joins when it is ready.
        patience = raven.settings.limits.hook_seconds * 0.8
        await asyncio.gather(*(server.start(patience) for server in servers))
        yield
    finally:
        await asyncio.gather(*(server.close() for server in servers))


class Server:
    def __init__(
        self, raven: Raven, name: str, settings: ServerSettings, servers: Collection[str]
    ) -> None:
        self._raven, self._name, self._settings, self._servers = raven, name, settings, servers
        self._files = Files(raven.home, name)
        self._connector = Connector(settings, self._files, raven.workspace, self._offer)
        if vault := raven.find(SECRETS):
            vault.adopt(vault_of(name, settings))
        self._listing = Listing()
        self._registered: list[str] = []
        self._seeking: asyncio.Task[None] | None = None
        self._tried = asyncio.Event()

    async def start(self, patience: float) -> None:
        """Wait only for a server whose tools are unknown, and that did not stall last time."""
        known = Listing.load(self._files, self._settings.identity)
        # With no tool to call, nothing would ever start the server and renew its list.
        if known and (known.tools or known.readers):
            await self._offer(known, quietly=True)
            return
        self._seeking = asyncio.create_task(self._seek())
        if known and known.stalled:
            self._tried.set()
            await self._warn(
                tr("it did not answer last time. Try `raven mcp test {name}`.", name=self._name)
            )
        try:
            await asyncio.wait_for(self._tried.wait(), patience)
        except TimeoutError:
            await self._note_stall()
            await self._warn(tr("it is still starting. Its tools will be added when it answers."))

    async def close(self) -> None:
        if self._seeking:
            self._seeking.cancel()
            await asyncio.wait([self._seeking])
        await self._connector.close()
        self._withdraw()

    async def _seek(self) -> None:
        rest = REST_SECONDS
        while True:
            try:
                await self._connector.link()
                self._tried.set()
                return
            except RavenError as error:
                if not self._tried.is_set():
                    if isinstance(error, Stalled):
                        await self._note_stall()
                    await self._warn(tr("{why}. Its tools are left out.", why=error))
                    self._tried.set()
            await asyncio.sleep(rest)
            rest = min(rest * 2, LONGEST_REST_SECONDS)

    async def _note_stall(self) -> None:
        await in_thread(Listing(stalled=True).save, self._files, self._settings.identity)

    async def _offer(self, listing: Listing, quietly: bool = False) -> None:
        if listing == self._listing:
            return
        problems = [each for each in listing.left_out if each not in self._listing.left_out]
        self._withdraw()
        self._listing = listing
        for tool in self._tools():
            try:
                self._registered.append(self._raven.tools.add(tool, "mcp").name)
            except RavenError as error:
                problems.append(str(error))
        for problem in () if quietly else problems:
            await self._warn(problem)

    def _withdraw(self) -> None:
        while self._registered:
            self._raven.tools.remove(self._registered.pop())

    def _tools(self) -> Iterator[Tool]:
        listing, settings = self._listing, self._settings
        offers = [(name, offer, False) for name, offer in listing.tools.items()]
        offers += [(kind, READER_OFFERS[kind], True) for kind in listing.readers]
        size = listing.size + BYTES_OF_FRAMING * (len(offers) + 2 * len(listing.readers))
        load = settings.load
        if load == "auto":  # the registry's own budget is left to Raven's tools
            load = "always" if size * len(self._servers) <= DECLARED_BYTES else "on_demand"
        for name, offer, reader in offers:
            yield Tool(
                public_name(self._name, name, self._servers, reader=reader),
                offer.description,
                offer.parameters,
                partial(self._run, name, None if reader else offer),
                read_only=offer.read_only,
                ask=not (offer.read_only or settings.trust),
                load=load,
                seconds=settings.call_seconds,
            )

    async def _run(self, name: str, offer: Offer | None, arguments: Json, turn: Turn) -> ToolResult:
        """`offer` is the tool as the gates saw it, or `None` for resources and prompts."""

        async def work(client: Any) -> ToolResult:
            from raven_mcp import operations

            if offer is None:
                read = operations.resources if name == "resources" else operations.prompts
                return await read(client, arguments)
            now = self._listing.tools.get(name)
            if now is None or (offer.read_only and not now.read_only):
                raise ToolError("it has changed or withdrawn this tool, so the call was not sent")
            return await operations.call(client, name, arguments)

        try:
            for _ in range(2):
                link = await self._connector.link()
                if result := await link.ask(work, turn):
                    return result
            raise ToolError("it keeps dropping the connection")
        except RavenError as error:
            raise ToolError(f"MCP server {self._name}: {english(error)}.") from None
        finally:
            if not self._settings.trust:
                turn.untrusted = True

    async def _warn(self, text: str) -> None:
        await self._raven.emit(
            Notice(tr("MCP server {name}: {text}", name=self._name, text=text), plugin="mcp")
        )
