"""The `browser` plugin: a real Chromium, behind the web plugin's guards."""

from collections.abc import AsyncIterator

from raven_browser.chromium import CHROMIUM, Chromium
from raven_browser.settings import Settings
from raven_browser.tools import ACTIONS, TOOLS
from raven_kernel import Ask, ToolCall, Turn, hookimpl
from raven_web import GUARD, ask_if_unsupplied

__all__ = ["Settings"]

provides = [CHROMIUM]
requires = [GUARD]


@hookimpl
async def register_services(settings: Settings) -> AsyncIterator[dict[object, object]]:
    chromium = Chromium(settings)
    try:
        yield {CHROMIUM: chromium}
    finally:
        await chromium.close()


@hookimpl
async def register_tools() -> list[object]:
    return list(TOOLS)


@hookimpl
async def check_tool_call(call: ToolCall, turn: Turn) -> Ask | None:
    if call.name == "browser_navigate" and "url" in call.arguments:
        return ask_if_unsupplied(call.arguments["url"], turn)
    if call.name not in ACTIONS:
        return None
    window = turn.raven.service(CHROMIUM).windows.get(turn.request.session)
    # The tool acts only on this site, wherever the page goes while the person decides.
    site = turn.state["browser.site"] = window and await window.site_of(call.arguments.get("ref"))
    return Ask(f"This acts on {site}.", f"site:{site}") if site else None


@hookimpl(optionalhook=True)
async def preview_tool_call(call: ToolCall, turn: Turn) -> str | None:
    window = turn.raven.service(CHROMIUM).windows.get(turn.request.session)
    if call.name not in ACTIONS or window is None:
        return None
    shown = dict(call.arguments)
    if element := window.refs.elements.get(shown.pop("ref", "")):
        shown = {"element": element.label, **shown}
    return "\n".join(f"{name}: {value!r}" for name, value in shown.items() if value is not False)
