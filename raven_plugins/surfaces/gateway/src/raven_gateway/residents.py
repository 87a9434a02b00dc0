"""Plugins that stay up through a reload: channels, servers and timers."""

from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from raven_channels import as_transport
from raven_gateway.line import Line
from raven_gateway.specs import COMPANIONS
from raven_kernel import Plugin, Raven, RavenError, explain, tr

if TYPE_CHECKING:
    from raven_gateway.service import Gateway

LAST_LETTERS_SECONDS = 5


@dataclass
class Resident:
    """It has a small Raven of its own, so that it keeps no old generation alive."""

    settings: object
    stack: AsyncExitStack


class Residents:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self._running: dict[str, Resident] = {}
        self.failures: dict[str, str] = {}

    async def follow(self, raven: Raven) -> None:
        """Start, stop and restart what that generation's settings call for."""
        wanted = {name: each for name, each in raven.plugins.items() if _is_resident(each)}
        for name, resident in list(self._running.items()):
            if name not in wanted or _values(wanted[name]) != resident.settings:
                await self._running.pop(name).stack.aclose()
        self.failures = {}
        for name in (name for name in wanted if name not in self._running):
            try:
                self._running[name] = await self._start(name)
            except Exception as error:
                self.failures[name] = explain(error)
                self._gateway.tell(tr("It failed to start: {why}", why=explain(error)), source=name)

    def warn_if_unreachable(self) -> None:
        if {*self._running, *self.failures} <= set(COMPANIONS):
            text = tr(
                "No channel is on, so nobody can write to Raven. Give one a table in {file}, "
                "such as [plugins.api] or [plugins.webhook], and run `raven gateway reload`.",
                file=self._gateway.raven.config.file,
            )
            self._gateway.tell(text)

    def stop_listening(self) -> None:
        for line in self._gateway.lines.values():
            line.stop_listening()

    async def close(self) -> None:
        while self._running:
            await self._running.popitem()[1].stack.aclose()

    async def _start(self, name: str) -> Resident:
        gateway = self._gateway
        async with AsyncExitStack() as stack:
            host = await stack.enter_async_context(gateway.build(only=["gateway", name]))
            if (plugin := host.plugins[name]).state != "on":
                raise RavenError(plugin.error or plugin.state)
            for each in host.hooks.chain("serve"):
                if each.plugin is plugin:
                    await host.hooks.enter(each, stack, gateway=gateway, raven=host)
            for channel in plugin.parts.get("channels", ()):
                line = Line(channel, as_transport(host.delivery.outlets[channel]), gateway)
                gateway.lines[channel] = line
                stack.push_async_callback(line.close, LAST_LETTERS_SECONDS)
                stack.callback(gateway.lines.pop, channel)
                await line.open()
            return Resident(_values(plugin), stack.pop_all())


def _values(plugin: Plugin) -> object:
    """A plugin in a file is imported anew by each Raven, and has another `Settings` class."""
    return plugin.settings and plugin.settings.model_dump()


def _is_resident(plugin: Plugin) -> bool:
    parts = plugin.parts
    return plugin.state == "on" and bool(parts.get("channels") or "serve" in parts["hooks"])
