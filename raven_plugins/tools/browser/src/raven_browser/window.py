"""One session's tabs and cookies, and what happened in them since the model last looked."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Self

from playwright.async_api import Browser, BrowserContext, Dialog, Error, Frame, Locator, Page
from playwright.async_api import Route as Interception
from playwright.async_api import TimeoutError as Overdue

from raven_browser.proxy import Proxy
from raven_browser.refs import Refs
from raven_browser.tree import read_tree
from raven_kernel import ToolError, Turn
from raven_web import GUARD, Address, Route, hop_refusal, untrusted, untrusted_part

MAX_TABS = 20
MAX_NOTES = 10
ELEMENT_SECONDS = 5
QUIET_SECONDS = 0.15
SETTLE_SECONDS = 2
SHOWN = ("http://", "https://", "about:blank", "chrome-error://")
# Chromium asks these about a page's forms and TLS errors, by the page's own proxy.
VENDOR_HOSTS = ("content-autofill.googleapis.com", "connectivitycheck.gstatic.com")
FOCUSED = """() => {
    let element = document.activeElement
    while (element?.shadowRoot?.activeElement) element = element.shadowRoot.activeElement
    return element
}"""
STUCK = "The page does not respond. Try again, or close its tab with browser_tabs."


class Window:
    _context: BrowserContext
    _proxy: Proxy

    def __init__(self, seconds: float, turn: Turn) -> None:
        self.lock = asyncio.Lock()
        self.refs = Refs()
        self.accepts_dialogs = False
        self._seconds, self._turn = seconds, turn
        self._current: Page | None = None
        self._snapshot = ""
        self._notes: dict[str, None] = {}
        self._loading: set[object] = set()

    @classmethod
    async def open(cls, browser: Browser, seconds: float, turn: Turn) -> Self:
        window = cls(seconds, turn)
        window._proxy = await Proxy.start(window._route)
        try:
            context = window._context = await browser.new_context(
                proxy=window._proxy.settings, accept_downloads=False, service_workers="block"
            )
        except BaseException:
            window._proxy.close()
            raise
        context.set_default_timeout(seconds * 1000)
        context.on("page", window._adopt)
        context.on("dialog", window._answer)
        context.on("request", lambda request: window._loading.add(request))
        context.on("requestfinished", lambda request: window._loading.discard(request))
        context.on("requestfailed", lambda request: window._loading.discard(request))
        context.on("requestfailed", lambda request: window._note_refusal(request.url))
        return window

    async def close(self) -> None:
        self._proxy.close()
        with suppress(Exception):  # the browser may have crashed
            await self._context.close()

    @asynccontextmanager
    async def held_by(self, turn: Turn) -> AsyncIterator[None]:
        async with self.lock:
            self._turn = turn
            self._loading.clear()
            try:
                async with asyncio.timeout(3 * self._seconds):
                    yield
            except TimeoutError:
                raise ToolError(STUCK) from None
            except Error as error:
                if re.search("net::ERR_(?!ABORTED)", error.message):
                    # Chromium's error page is on its way, and would cut the next navigation off.
                    with suppress(Error, ToolError):
                        await self.page.wait_for_event("load", timeout=SETTLE_SECONDS * 1000)
                reason = re.sub(r"^\w+\.\w+: ", "", error.message.partition("\n")[0])[:300]
                said = untrusted("\n".join([reason, *self._take_notes()]), turn)
                raise ToolError(f"The browser could not do it.\n{said}") from None
            finally:
                self.accepts_dialogs = False

    @property
    def tabs(self) -> list[Page]:
        return self._context.pages

    @property
    def page(self) -> Page:
        if self._current not in self.tabs:
            self.activate(self.tabs[-1] if self.tabs else None)
        if self._current is None:
            raise ToolError("No page is open. Call browser_navigate first.")
        return self._current

    def activate(self, page: Page | None) -> None:
        self._current, self._snapshot = page, ""
        self.refs.elements.clear()

    async def new_tab(self) -> None:
        if len(self.tabs) >= MAX_TABS:
            raise ToolError(f"{MAX_TABS} tabs are open. Close one first.")
        await self._context.new_page()

    async def reload(self) -> None:
        """Chromium would send a form again, with nobody asked."""

        async def hold_forms(route: Interception) -> None:
            if route.request.is_navigation_request() and route.request.method != "GET":
                self._note("Reloading would send a form again. Open the address instead.")
                await route.abort("aborted")
            else:
                await route.fallback()

        page = self.page
        await page.route("**", hold_forms)
        try:
            await page.reload(wait_until="commit")
        finally:
            await page.unroute("**", hold_forms)

    async def press(self, keys: str) -> None:
        keyboard = self.page.keyboard
        try:
            await keyboard.press(keys)
        except Error:
            for key in keys.split("+")[:-1]:  # or else they stay down for every later action
                with suppress(Error):
                    await keyboard.up(key)
            raise

    async def element(self, ref: str) -> Locator:
        if known := self.refs.elements.get(ref):
            locator = self.page.locator(f"aria-ref={known.playwright_ref}")
            with suppress(Error):  # its frame has gone
                if await locator.count():
                    return locator
        raise ToolError(
            f"The ref {ref[:20]!r} is not on the page now: a ref lasts until its element changes "
            "or the page or tab does. Call browser_snapshot for fresh ones."
        )

    async def site_of(self, ref: str | None) -> str | None:
        """The host of the frame that an action reaches: the element's, or else the focused one."""
        with suppress(ToolError, Error, TimeoutError):
            async with asyncio.timeout(ELEMENT_SECONDS):
                if ref:
                    handle = await (await self.element(ref)).element_handle()
                    frame = await handle.content_frame() or await handle.owner_frame()
                    await handle.dispose()
                else:
                    frame = await _focused(self.page.main_frame)
            while frame and not frame.url.startswith("http"):
                frame = frame.parent_frame
            if frame:
                return Address.parse("/".join(frame.url.split("/")[:3])).host
        return None

    @asynccontextmanager
    async def acting(self, ref: str | None) -> AsyncIterator[None]:
        """Only on the site that the gate asked about."""
        await self.web_page()
        site = await self.site_of(ref)
        if not site or site != self._turn.state.pop("browser.site", None):
            if ref:
                await self.element(ref)
            raise ToolError("The page is not on the site that was approved. Take a snapshot.")
        try:
            yield
        except Overdue:
            self._note("The action did not finish: the element may be covered or disabled.")

    async def settle(self) -> None:
        """Gives what an action started a moment to arrive. Some pages never stop loading."""
        with suppress(TimeoutError):
            async with asyncio.timeout(SETTLE_SECONDS):
                await asyncio.sleep(QUIET_SECONDS)
                while self._loading:
                    await asyncio.sleep(QUIET_SECONDS)

    async def web_page(self) -> Page:
        """The current page, emptied if it has found its way off the web."""
        page = self.page
        if page.url and not page.url.startswith(SHOWN):
            self._note("The page went to an address that is not http or https, and was left.")
            await page.goto("about:blank")
        return page

    async def snapshot(self, offset: int = 0) -> str:
        """Later parts are cut from the text of the first, in which the offsets were counted."""
        if not (offset and self._snapshot):
            self._snapshot = await self._read()
        return untrusted_part(self._snapshot, offset, "browser_snapshot", self._turn)

    async def _read(self) -> str:
        page = await self.web_page()
        with suppress(Overdue):
            await page.wait_for_load_state("domcontentloaded", timeout=ELEMENT_SECONDS * 1000)
        try:
            tree = await read_tree(page)
        except Overdue:
            raise ToolError(STUCK) from None
        head = [f"Tab {self.tabs.index(page) + 1} of {len(self.tabs)}: {page.url}"]
        head += [f"Title: {await page.title()}", *self._take_notes()]
        return "\n".join([*head, "", self.refs.adopt(tree)])

    async def _route(self, address: Address) -> Route:
        if address.host in VENDOR_HOSTS:
            raise ToolError("It serves Chromium's background requests, which are not sent.")
        if refusal := await hop_refusal("browser_navigate", address, self._turn):
            raise ToolError(f"Denied: {refusal}")
        return await self._turn.raven.service(GUARD).route(address, self._turn)

    async def _adopt(self, page: Page) -> None:
        if len(self.tabs) > MAX_TABS:
            self._note(f"A new tab was closed, since {MAX_TABS} are open.")
            with suppress(Error):
                await page.close()
            return
        self.activate(page)
        page.on("domcontentloaded", self._start_afresh)
        page.on("download", lambda _: self._note("A download was refused; web_fetch reads files."))
        page.on("filechooser", lambda _: self._note("The page asked for a file; none was given."))

    def _start_afresh(self, page: Page) -> None:
        if page is self._current:
            self.activate(page)

    async def _answer(self, dialog: Dialog) -> None:
        accept = self.accepts_dialogs or dialog.type in ("alert", "beforeunload")
        outcome = "accepted" if accept else "dismissed (browser_click has accept_dialog)"
        self._note(f"A dialog ({dialog.type}) was {outcome}: {dialog.message}")
        with suppress(Error):
            await (dialog.accept() if accept else dialog.dismiss())

    def _note_refusal(self, url: str) -> None:
        with suppress(ToolError):
            address = Address.parse(url)
            if refusal := self._proxy.refusals.get((address.host, address.port)):
                self._note(f"Not loaded from {address.authority}: {refusal}")

    def _note(self, text: str) -> None:
        if len(self._notes) < MAX_NOTES:
            self._notes[" ".join(text[:400].split())] = None

    def _take_notes(self) -> list[str]:
        notes, self._notes = self._notes, {}
        return [f"Note: {note}" for note in notes]


async def _focused(frame: Frame) -> Frame:
    handle = await frame.evaluate_handle(FOCUSED)
    inner = await element.content_frame() if (element := handle.as_element()) else None
    await handle.dispose()
    return await _focused(inner) if inner else frame
