"""Follows an address to its content, past the guard at every hop."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from urllib.parse import urljoin

import httpx2

from raven_kernel import Image, RavenError, ToolError, ToolResult, Turn, english, in_thread
from raven_web.addresses import Address
from raven_web.guard import GUARD, hop_refusal
from raven_web.http import HEADERS, build, read_body, within
from raven_web.reading import read
from raven_web.settings import Settings
from raven_web.trust import untrusted, untrusted_part

MAX_REDIRECTS = 10
CONNECT_SECONDS = 8
ACCEPT = "text/markdown, text/html;q=0.9, */*;q=0.8"


async def fetch(url: str, offset: int, settings: Settings, turn: Turn) -> ToolResult:
    hops = [Address.parse(url.partition("#")[0])]
    if not url.startswith(f"{hops[0].scheme}://{hops[0].authority}"):
        await _pass_gates(hops[0], turn)  # they may have read another host in the model's spelling
    try:
        async with within(settings.timeout_seconds, "The fetch"):
            response, body = await _follow(hops, settings.max_bytes, turn)
    except ToolError as error:
        if len(hops) == 1:
            raise
        # The site chose where it led, so those words are the site's.
        where = untrusted(f"It redirected to {hops[-1]}", turn)
        raise ToolError(f"{error}\n{where}") from None
    kind = _media_type(response)
    try:
        content = await in_thread(read, body, kind, response.charset_encoding, str(hops[-1]))
    except RavenError as error:  # a library's reason may quote the file
        raise ToolError(untrusted(english(error), turn)) from None
    source = f"Redirected to {hops[-1]}\n\n" if len(hops) > 1 else ""
    if isinstance(content, Image):
        return ToolResult(untrusted(f"{source}The image is attached.", turn), (content,))
    return ToolResult(untrusted_part(source + content, offset, "web_fetch", turn))


async def download(url: str, turn: Turn) -> tuple[bytes, str, str | None]:
    """The body, its media type and its charset, for a plugin that reads them itself."""
    settings = turn.raven.config.plugin_settings("web", Settings)
    await _pass_gates(address := Address.parse(url.partition("#")[0]), turn)
    async with within(settings.timeout_seconds, "The fetch"):
        response, body = await _follow([address], settings.max_bytes, turn)
    return body, _media_type(response), response.charset_encoding


def _media_type(response: httpx2.Response) -> str:
    return str(response.headers.get("content-type", "")).partition(";")[0].strip().lower()


async def _follow(hops: list[Address], limit: int, turn: Turn) -> tuple[httpx2.Response, bytes]:
    for _ in range(MAX_REDIRECTS + 1):
        async with _get(hops[-1], turn) as response:
            if response.is_success:
                return response, await read_body(response, limit)
        if not response.has_redirect_location:
            code = response.status_code
            answer = f"{code} {httpx2.codes.get_reason_phrase(code)}".strip()
            raise ToolError(f"The site answered {answer}.")
        try:
            location = urljoin(str(hops[-1]), response.headers["location"])
            hops.append(Address.parse(location.partition("#")[0]))
        except (ToolError, ValueError):
            raise ToolError("The site redirected to no valid http or https address.") from None
        await _pass_gates(hops[-1], turn)
    raise ToolError(f"The site redirected more than {MAX_REDIRECTS} times.")


async def _pass_gates(address: Address, turn: Turn) -> None:
    if refusal := await hop_refusal("web_fetch", address, turn):
        raise ToolError(f"The address is denied: {refusal}")


@asynccontextmanager
async def _get(address: Address, turn: Turn) -> AsyncIterator[httpx2.Response]:
    """On a bare transport, which has no cookies or .netrc and shares no connection."""
    route = await turn.raven.service(GUARD).route(address, turn)
    transport = await build(httpx2.AsyncHTTPTransport, proxy=route.proxy)
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(transport)
        for host in route.hosts:
            request = httpx2.Request(
                "GET",
                str(address._replace(host=host)),
                headers={"Host": address.authority, "Accept": ACCEPT, **HEADERS},
                extensions={"sni_hostname": address.host, "timeout": {"connect": CONNECT_SECONDS}},
            )
            try:
                response = await transport.handle_async_request(request)
                break
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                if host == route.hosts[-1]:
                    raise
        stack.push_async_callback(response.aclose)
        yield response
