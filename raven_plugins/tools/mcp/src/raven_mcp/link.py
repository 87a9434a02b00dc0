"""One connection to a server, from its handshake to its end. Importing this loads the SDK."""

import asyncio
import contextvars
import json
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import anyio
import httpx2
from mcp import Client, types
from mcp.client import oauth
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import BaseModel, ValidationError

from raven_kernel import (
    LANGUAGE,
    Json,
    RavenError,
    ToolError,
    ToolResult,
    Turn,
    english,
    in_thread,
    shorten,
    tr,
)
from raven_mcp.elicitation import agrees, elicit
from raven_mcp.files import Files
from raven_mcp.listing import READERS, Listing
from raven_mcp.masking import vault_of
from raven_mcp.oauth import auth_for
from raven_mcp.settings import ServerSettings
from raven_mcp.transports import over_http, over_stdio

T = TypeVar("T")
MAX_ENTRIES = 5000
MAX_PAGES = 500

# The SDK's tracebacks must not reach the terminal, nor the handler that its server installs.
for _logger in map(logging.getLogger, ("mcp", "client")):
    _logger.addHandler(logging.NullHandler())
    _logger.propagate = False


@dataclass(eq=False)
class _Call:
    turn: Turn
    questions: list[asyncio.Task[Any]] = field(default_factory=list)


_current = contextvars.ContextVar[_Call | None]("mcp_call", default=None)


class Link:
    """The SDK wants one task to open and close a connection, so each link has its own."""

    def __init__(
        self,
        settings: ServerSettings,
        files: Files,
        workspace: Path,
        listed: Callable[[Listing], Awaitable[None]],
    ) -> None:
        self._settings, self._files, self._workspace = settings, files, workspace
        self._listed = listed
        self.vault = vault_of(files.name, settings)
        self._client: Client | None = None
        self._calls: list[_Call] = []
        self._entries: list[Any] = []
        self._status, self._gone, self._unsure = 0, False, False
        self._failure: BaseException = RavenError(tr("it was closed"))
        self._settled, self._stale, self._listing = asyncio.Event(), asyncio.Event(), asyncio.Lock()
        self._scope = anyio.CancelScope()
        context = contextvars.Context()
        context.run(LANGUAGE.set, LANGUAGE.get())
        self._owner = asyncio.create_task(self._own(), context=context)

    @property
    def alive(self) -> bool:
        return self._client is not None

    async def opened(self) -> None:
        await self._settled.wait()
        if not self.alive:
            raise RavenError(self._explain(self._failure))

    def drop(self) -> None:
        self._client = None
        self._scope.cancel()

    async def close(self) -> None:
        self.drop()
        await asyncio.shield(self._owner)

    async def ask(
        self, work: Callable[[Client], Awaitable[ToolResult]], turn: Turn
    ) -> ToolResult | None:
        """`None` if the request never ran, so that it is safe to send on a new link."""
        if (client := self._client) is None:
            return None
        self._calls.append(call := _Call(turn))
        token = _current.set(call)
        current = False
        try:
            if not (current := await self._refresh(client)):
                return None
            result = await work(client)
        except asyncio.CancelledError:
            self._unsure = True  # it may be stuck, which the next call finds out
            raise
        except Exception as error:
            if isinstance(error, SessionNotFoundError | ConnectionClosedError):
                unsent = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
                if isinstance(error, SessionNotFoundError) or unsent:
                    # Calls beside this one learn the same from their own answers.
                    self._client = None
                    return None
                why = english(self._explain(error))
                raise ToolError(
                    f"{why}. The call may have taken effect, and was not repeated"
                ) from None
            raise RavenError(self._explain(error)) from None
        finally:
            _current.reset(token)
            self._calls.remove(call)
            for question in call.questions:
                question.cancel()
            if not current:
                self._client = None
            if not (self.alive or self._calls):
                self.drop()
        if self._stale.is_set() or self._listing.locked():
            await self._refresh(client)
        return replace(result, text=self.vault.mask(result.text))

    async def retire(self) -> None:
        """Close, once the calls under way have had their answers."""
        if not self._calls:
            self.drop()
        await asyncio.shield(self._owner)

    async def _own(self) -> None:
        try:
            with self._scope:
                # Older servers may ignore the newer handshake, or die of it, so it comes second.
                if not await self._serve("legacy"):
                    await self._serve("auto")
        except Exception as error:
            self._failure = error
        finally:
            self._client = None
            self._settled.set()

    async def _serve(self, mode: str) -> bool:
        """Runs until it is cancelled. False if the server refuses the older handshake."""
        greeted = self._gone = False
        try:
            async with self._new_client(mode) as client, anyio.create_task_group() as group:
                greeted = True
                await self._list(client)
                if self._gone:
                    raise ConnectionClosedError(types.CONNECTION_CLOSED, "Connection closed")
                self._client = client
                self._settled.set()
                tools = client.server_capabilities.tools
                if mode != "legacy" and tools and tools.list_changed:
                    group.start_soon(self._listen, client)
                while await self._stale.wait():
                    await self._refresh(client)
        except Exception as error:
            if greeted or mode != "legacy" or type(_innermost(error)) is not MCPError:
                raise
        return False

    def _new_client(self, mode: str) -> Client:
        settings = self._settings
        if settings.url:
            auth = auth_for(settings, self._files, self._sign_in)
            transport = over_http(settings, auth, lambda status: setattr(self, "_status", status))
        else:
            transport = over_stdio(
                settings, self._files, self._workspace, self.vault.mask, self._exited
            )
        return Client(
            transport,
            mode=mode,
            client_info=types.Implementation(name="raven", version=version("raven-plugin-mcp")),
            elicitation_callback=self._elicit,
            message_handler=self._notified,
            middleware=[self._take_tools, _with_content],
            validate_tool_results=False,
            cache=None,
        )

    def _exited(self) -> None:
        self._client, self._gone = None, True

    async def _list(self, client: Client) -> None:
        self._entries, offered = [], client.server_capabilities
        readers = [kind for kind in READERS if getattr(offered, kind) is not None]
        if offered.tools is not None or not readers:
            await pages(client.list_tools, "tools")
        await self._listed(await in_thread(Listing.of, self._entries, readers))

    async def _take_tools(self, message: Any, call_next: Any) -> Any:
        """Take the entries before the SDK checks them: it refuses a whole list for one bad one."""
        result = await call_next(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        self._entries += json.loads(self.vault.mask(json.dumps(result["tools"])))
        if len(self._entries) > MAX_ENTRIES:
            raise RavenError(tr("it lists more than {most:,} tools", most=MAX_ENTRIES))
        # The SDK needs to know only the tools whose arguments also travel as headers.
        return {
            **result,
            "tools": [t for t in result["tools"] if '"x-mcp-header"' in json.dumps(t)],
        }

    async def _refresh(self, client: Client) -> bool:
        """Whether the tool list is current. No call may go out on the word of an older one."""
        async with self._listing:
            if self._stale.is_set() or self._unsure:
                self._stale.clear()
                self._unsure = True
                try:
                    with anyio.fail_after(self._settings.connect_seconds):
                        await self._list(client)
                    self._unsure = False
                except Exception as error:
                    why = english(self._explain(error))
                    self._log(f"Its tool list could not be read again: {why}")
            return not self._unsure

    async def _listen(self, client: Client) -> None:
        with suppress(MCPError, SubscriptionLost, RuntimeError):
            async with client.listen(tools_list_changed=True) as changes:
                async for _ in changes:
                    self._stale.set()

    async def _notified(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._stale.set()
        elif isinstance(message, Exception):
            # Whole, since pydantic's own excerpt may cut a secret where no mask would find it.
            said = message.errors()[0]["input"] if isinstance(message, ValidationError) else message
            self._log(f"It sent something that is not MCP: {said}")

    async def _elicit(self, context: object, params: BaseModel) -> types.ElicitResult:
        name, request = self._files.name, as_json(params)
        answer = await self._with_person(lambda turn: elicit(name, request, turn))
        return types.ElicitResult.model_validate(answer or {"action": "decline"})

    async def _sign_in(self, auth: oauth.UserAuth, challenge: oauth.Challenge | None) -> None:
        """A server may want a login, or wider rights, only when a certain tool is called."""

        async def offer(turn: Turn) -> bool:
            text = tr(
                "The MCP server {server} wants you to log in. Open the browser?",
                server=self._files.name,
            )
            if agreed := await agrees(turn, text, " ".join(challenge.scopes if challenge else ())):
                async with turn.waiting_for_a_person():
                    await oauth.authorize_in_browser(auth, challenge)
            return agreed

        if not await self._with_person(offer):
            raise oauth.AuthorizationRequiredError

    async def _with_person(self, work: Callable[[Turn], Coroutine[Any, Any, T]]) -> T | None:
        """Nobody is asked unless it is certain whose call this is. The question ends with it."""
        current = _current.get()
        calls = [current] if current and current in self._calls else self._calls
        if len({call.turn for call in calls}) != 1:
            return None
        question = asyncio.create_task(work(calls[0].turn))
        calls[0].questions.append(question)
        try:
            await asyncio.wait([question])
        finally:
            question.cancel()
        return None if question.cancelled() else question.result()

    def _log(self, text: str) -> None:
        self._files.add_to_log(f"[raven] {self._quote(text)}\n")

    def _quote(self, words: object) -> str:
        return shorten(self.vault.mask(str(words)), 2000)

    def _explain(self, error: BaseException) -> str:
        match error := _innermost(error):
            case oauth.AuthorizationRequiredError():
                return tr("it needs a login. Run `raven mcp login {name}`", name=self._files.name)
            case ConnectionClosedError() if self._settings.command:
                return tr("it exited; see {log}", log=self._files.log)
            case ConnectionClosedError():
                cause = error.__cause__ or error
                return tr(
                    "the connection failed ({why})", why=self._quote(cause) or type(cause).__name__
                )
            case MCPError() if self._status == 405:
                return tr("HTTP 405. Give its streamable HTTP address, often /mcp; SSE is retired")
            case MCPError() if self._status >= 400:
                return f"HTTP {self._status}: {self._quote(error.message)}"
            case ValidationError():
                self._log(error.json(include_url=False, include_input=False))
                return tr("its answer is not valid MCP; see {log}", log=self._files.log)
            case RavenError() if self._quote(error).rstrip(".") == str(error):
                return str(error)  # nothing was masked, so it keeps both its languages
        return self._quote(english(error)).rstrip(".") or type(error).__name__


def as_json(model: BaseModel) -> Json:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def pages(fetch: Callable[..., Awaitable[Any]], key: str) -> list[Json]:
    """Every entry of a list. A server that does not know the method has none."""
    entries: list[Json] = []
    cursor = None
    for _ in range(MAX_PAGES):
        try:
            page = await fetch(cursor=cursor)
        except MCPError as error:
            if error.code != types.METHOD_NOT_FOUND:
                raise
            return entries
        entries += map(as_json, getattr(page, key))
        if not (cursor := page.next_cursor):
            return entries
    raise RavenError(tr("its list has more than {most} pages", most=MAX_PAGES))


async def _with_content(message: Any, call_next: Any) -> Any:
    """Some servers send structured data alone, which the SDK would refuse."""
    result = await call_next(message)
    return {"content": [], **result} if "structuredContent" in result else result


def _innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
