"""The `browser` plugin: a real Chromium, behind the web plugin's guards."""

from collections.abc import AsyncIterator

from raven_browser.chromium import CHROMIUM, Chromium
from raven_browser.settings import Settings
from raven_browser.tools import ACTIONS, TOOLS
from raven_kernel import Ask, Deny, ToolCall, Turn, hookimpl, tr
from raven_web import GUARD, Address, ask_if_unsupplied, hop_refusal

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
async def check_tool_call(call: ToolCall, turn: Turn) -> Ask | Deny | None:
    if call.name == "browser_navigate" and "url" in call.arguments:
        return ask_if_unsupplied(call.arguments["url"], turn)
    # An action has a url only in the question that is put to the gates below.
    if call.name not in ACTIONS or "url" in call.arguments:
        return None
    window = turn.raven.service(CHROMIUM).windows.get(turn.request.session)
    # The tool acts only on this site, wherever the page goes while the person decides.
    site = turn.state["browser.site"] = window and await window.site_of(call.arguments.get("ref"))
    if not site:
        return None
    if refusal := await hop_refusal(call.name, Address("https", site, 443), turn):
        return Deny(refusal)
    return Ask(tr("This acts on {site}.", site=site), f"site:{site}")


@hookimpl(optionalhook=True)
async def preview_tool_call(call: ToolCall, turn: Turn) -> str | None:
    window = turn.raven.service(CHROMIUM).windows.get(turn.request.session)
    if call.name not in ACTIONS or window is None:
        return None
    shown = dict(call.arguments)
    if element := window.refs.elements.get(shown.pop("ref", "")):
        shown = {"element": element.label, **shown}
    return "\n".join(f"{name}: {value!r}" for name, value in shown.items() if value is not False)
