"""The one browser process, started at first use, and a window in it for each session."""

import asyncio
import os
import re
import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING

from raven_browser.settings import Settings
from raven_kernel import Service, ToolError, Turn

if TYPE_CHECKING:
    from playwright.async_api import Browser

    from raven_browser.window import Window

MAX_WINDOWS = 8
PROGRAMS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
# QUIC and WebRTC use UDP, which would pass the proxy by. Builds differ in WebRTC's flag.
FLAGS = (
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
)
VARIABLES = r"PATH|HOME|TMPDIR|TZ|LANG|LC_\w+|(WAYLAND_)?DISPLAY|XAUTHORITY|XDG_\w+"


class Chromium:
    def __init__(self, settings: Settings) -> None:
        self.windows: dict[str, Window] = {}
        self._settings = settings
        self._browser: Browser | None = None
        self._stack = AsyncExitStack()
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def window(self, turn: Turn) -> AsyncIterator["Window"]:
        from raven_browser.window import Window

        async with self._lock:
            if not (self._browser and self._browser.is_connected()):
                await self.close()
                self._browser = await self._launch()
            if (window := self.windows.pop(turn.request.session, None)) is None:
                await self._make_room()
                window = await Window.open(self._browser, self._settings.timeout_seconds, turn)
            self.windows[turn.request.session] = window
        async with window.held_by(turn):
            yield window

    async def close(self) -> None:
        while self.windows:
            await self.windows.popitem()[1].close()
        self._browser = None
        with suppress(Exception):  # it may have crashed
            await self._stack.aclose()

    async def _make_room(self) -> None:
        idle = [name for name, window in self.windows.items() if not window.lock.locked()]
        if idle and len(self.windows) >= MAX_WINDOWS:
            await self.windows.pop(idle[0]).close()

    async def _launch(self) -> "Browser":
        """Playwright's driver ends the browser when its pipe from Raven closes, however it does."""
        from playwright.async_api import Error, async_playwright

        from raven_browser.proxy import Proxy

        settings = self._settings
        names = [os.path.expanduser(settings.program)] if settings.program else PROGRAMS
        if (program := next(filter(None, map(shutil.which, names)), None)) is None:
            raise ToolError(
                f"{settings.program or 'Chromium'} was not found. Install Chromium, "
                "or set [plugins.browser] program to its path."
            )
        playwright = await self._stack.enter_async_context(async_playwright())
        # Each window has a proxy of its own. What the browser sends outside them goes nowhere.
        dead_end = await Proxy.start(None)
        self._stack.callback(dead_end.close)
        sandbox = settings.sandbox and os.geteuid() != 0  # Chromium has none for root
        try:
            browser = await playwright.chromium.launch(
                executable_path=program,
                headless=settings.headless,
                chromium_sandbox=sandbox,
                args=FLAGS,
                proxy=dead_end.settings,
                env={name: v for name, v in os.environ.items() if re.fullmatch(VARIABLES, name)},
                handle_sigint=False,
            )
        except Error as error:
            reason = error.message.splitlines()[0]
            if sandbox and re.search(r"(?i)sandboxing failed|no usable sandbox", error.message):
                reason = "its sandbox cannot run here; see [plugins.browser] sandbox"
            raise ToolError(f"{program} did not start: {reason}") from None
        self._stack.push_async_callback(browser.close)
        return browser


CHROMIUM = Service[Chromium]("chromium")
