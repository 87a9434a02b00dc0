"""The browser's tools. Each that changes the page answers with a new snapshot."""

import re
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from raven_browser.chromium import CHROMIUM
from raven_kernel import ToolError, ToolResult, Turn, in_thread, tool
from raven_media import load_image
from raven_web import Address, untrusted

if TYPE_CHECKING:
    from raven_browser.window import Window

ACTIONS = ("browser_click", "browser_type", "browser_press")
ACTION_MILLISECONDS = 5000
MAX_SCREENSHOT_PIXELS = 8000
LINK_SCHEME = "element => element.closest('a[href]')?.protocol"
# The clipboard is shared by all sessions, and with the user if the window shows.
PASTE = re.compile(r"(Control|Meta).*\+(v|V|KeyV)(\+|$)|Shift.*\+(Insert|Numpad0)")
Pixels = Annotated[int, Field(ge=-1_000_000, le=1_000_000)]


def _window(turn: Turn) -> AbstractAsyncContextManager["Window"]:
    return turn.raven.service(CHROMIUM).window(turn)


async def _outcome(window: "Window") -> str:
    await window.settle()
    return await window.snapshot()


@tool(read_only=True, load="on_demand")
async def browser_navigate(
    turn: Turn, url: str | None = None, go: Literal["back", "forward", "reload"] | None = None
) -> str:
    """Open a url in a real browser, for pages that need JavaScript or input. Gives a snapshot."""
    if (url is None) == (go is None):
        raise ToolError("Give either url or go.")
    address = None if url is None else Address.parse(url)
    async with _window(turn) as window:
        if address:
            if not window.tabs:
                await window.new_tab()
            await window.page.goto(str(address), wait_until="domcontentloaded")
        elif go == "reload":
            await window.reload()
        else:
            move = window.page.go_back if go == "back" else window.page.go_forward
            await move(wait_until="commit")
        return await _outcome(window)


@tool(read_only=True, load="on_demand")
async def browser_snapshot(turn: Turn, offset: int = 0) -> str:
    """Read the browser's page as a tree of elements, with refs to click and type in."""
    async with _window(turn) as window:
        return await window.snapshot(offset)


@tool(load="on_demand")
async def browser_click(turn: Turn, ref: str, accept_dialog: bool = False) -> str:
    """Click an element in the browser. A confirm dialog is dismissed unless accept_dialog."""
    async with _window(turn) as window:
        async with window.acting(ref):
            element = await window.element(ref)
            # Chromium could hand a link such as mailto: to another program.
            if await element.evaluate(LINK_SCHEME) not in (None, "http:", "https:", "javascript:"):
                raise ToolError("Only http and https links can be opened.")
            window.accepts_dialogs = accept_dialog
            await element.click(timeout=ACTION_MILLISECONDS)
        return await _outcome(window)


@tool(load="on_demand")
async def browser_type(turn: Turn, ref: str, text: str, submit: bool = False) -> str:
    """Replace the text of a field in the browser, or choose a dropdown's option by its text."""
    async with _window(turn) as window:
        async with window.acting(ref):
            element = await window.element(ref)
            if await element.evaluate("element => element.tagName") == "SELECT":
                await element.select_option(text, timeout=ACTION_MILLISECONDS)
            else:
                await element.fill(text, timeout=ACTION_MILLISECONDS)
            if submit:
                await element.press("Enter", timeout=ACTION_MILLISECONDS)
        return await _outcome(window)


@tool(load="on_demand")
async def browser_press(turn: Turn, key: str) -> str:
    """Press a key in the browser, such as Enter, Escape, ArrowDown or Control+a."""
    if PASTE.search(key):
        raise ToolError("The clipboard cannot be pasted. Use browser_type.")
    async with _window(turn) as window:
        async with window.acting(None):
            await window.press(key)
        return await _outcome(window)


@tool(read_only=True, load="on_demand")
async def browser_scroll(
    turn: Turn, dy: Pixels = 600, dx: Pixels = 0, ref: str | None = None
) -> str:
    """Scroll the browser's page by pixels, or else bring the element with that ref into view."""
    async with _window(turn) as window:
        if ref:
            element = await window.element(ref)
            await element.scroll_into_view_if_needed(timeout=ACTION_MILLISECONDS)
        else:
            page = window.page
            if size := page.viewport_size:
                await page.mouse.move(size["width"] / 2, size["height"] / 2)
            await page.mouse.wheel(dx, dy)
        return await _outcome(window)


@tool(read_only=True, load="on_demand")
async def browser_tabs(
    turn: Turn,
    action: Literal["list", "new", "activate", "close"] = "list",
    index: int | None = None,
) -> str:
    """List, open, activate or close browser tabs. index counts from 1; default: the current."""
    async with _window(turn) as window:
        if index is not None and not 1 <= index <= len(window.tabs):
            raise ToolError(f"There is no tab {index}: {len(window.tabs)} are open.")
        if action == "new":
            await window.new_tab()
        elif action != "list":
            page = window.page if index is None else window.tabs[index - 1]
            if action == "activate":
                window.activate(page)
                await page.bring_to_front()
                return await window.snapshot()
            await page.close()
        lines = [
            f"{number}. {tab.url[:500]}{' (current)' if tab is window.page else ''}"
            for number, tab in enumerate(window.tabs, 1)
        ]
        return untrusted("\n".join(lines), turn) if lines else "No tab is open."


@tool(read_only=True, load="on_demand")
async def browser_screenshot(turn: Turn, full_page: bool = False) -> ToolResult:
    """See the browser's page as an image."""
    async with _window(turn) as window:
        page = await window.web_page()
        side = MAX_SCREENSHOT_PIXELS
        png = await page.screenshot(
            full_page=full_page, clip={"x": 0, "y": 0, "width": side, "height": side}
        )
        height = int.from_bytes(png[20:24])
        shown = f"the top {side} pixels of " if height >= side else ""
        image = await in_thread(load_image, png)
        return ToolResult(untrusted(f"A screenshot of {shown}{page.url[:500]}", turn), (image,))


TOOLS = (
    browser_navigate,
    browser_snapshot,
    browser_click,
    browser_type,
    browser_press,
    browser_scroll,
    browser_tabs,
    browser_screenshot,
)
