"""The `web` plugin: `web_fetch`, `web_search`, and the guards that the browser shares."""

from importlib import import_module
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from raven_kernel import Ask, ToolCall, ToolResult, Turn, hookimpl, tool
from raven_web.addresses import Address, kind_of
from raven_web.guard import GUARD, RESOLVER, Guard, Route, hop_refusal
from raven_web.settings import Settings
from raven_web.trust import ask_if_unsupplied, untrusted, untrusted_part

if TYPE_CHECKING:
    from raven_web.fetching import download
    from raven_web.reading import is_html, text_of

__all__ = [
    "GUARD",
    "RESOLVER",
    "Address",
    "Guard",
    "Route",
    "Settings",
    "ask_if_unsupplied",
    "download",
    "hop_refusal",
    "is_html",
    "kind_of",
    "text_of",
    "untrusted",
    "untrusted_part",
]

provides = [GUARD]


def __getattr__(name: str) -> object:
    """These need libraries that are slow to import."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(
        import_module(f"{__name__}.{'fetching' if name == 'download' else 'reading'}"), name
    )


@tool(read_only=True, load="always")
async def web_fetch(settings: Settings, turn: Turn, url: str, offset: int = 0) -> ToolResult:
    """Read a web page, PDF or image."""
    from raven_web.fetching import fetch

    return await fetch(url, offset, settings, turn)


@tool(read_only=True, load="always")
async def web_search(
    settings: Settings, turn: Turn, query: str, count: Annotated[int, Field(ge=1, le=20)] = 5
) -> str:
    """Search the web."""
    from raven_web.searching import search

    return await search(query, count, settings, turn)


@hookimpl
async def register_services(settings: Settings) -> dict[object, object]:
    return {GUARD: Guard(settings)}


@hookimpl
async def register_tools(settings: Settings) -> list[object]:
    return [web_fetch, web_search] if settings.search else [web_fetch]


@hookimpl
async def check_tool_call(call: ToolCall, turn: Turn) -> Ask | None:
    if call.name != "web_fetch":
        return None
    return ask_if_unsupplied(call.arguments["url"].partition("#")[0], turn)
