"""Decides where a connection may go. Callers connect to its answer, and never look a name up."""

import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from ipaddress import ip_address, ip_network
from typing import NamedTuple

from raven_kernel import Deny, Service, ToolCall, ToolError, Turn, in_thread
from raven_web.addresses import Address, kind_of
from raven_web.settings import Settings

MAX_ATTEMPTS = 4

RESOLVER = Service[Callable[[str], Awaitable[Sequence[str]]]]("resolver")
"""Gives a name's IP addresses or raises `OSError`, in place of the system's look-up."""


class Route(NamedTuple):
    """The hosts to try in turn, and the proxy to reach them through."""

    hosts: Sequence[str]
    proxy: str | None


class Guard:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def route(self, address: Address, turn: Turn) -> Route:
        host, proxy = address.host, await in_thread(_proxy_for, address)
        by_name = bool(proxy) and self._settings.trust_proxy
        try:
            found = [str(ip_address(host))]
        except ValueError:
            found = []
            with suppress(OSError):
                found = list(await (turn.raven.find(RESOLVER) or _look_up)(host))
        if not found and not by_name:
            advice = " If only the proxy can look names up, the user can set trust_proxy."
            raise ToolError(f"The host {host} was not found.{advice if proxy else ''}")
        for number in found:
            if (kind := kind_of(ip_address(number))) and not self._is_own(address, number):
                raise ToolError(
                    f"{host} is refused: its address is {kind}, not public. "
                    "The user can name their own hosts in [plugins.web] own_hosts."
                )
        return Route([host] if by_name else found[:MAX_ATTEMPTS], proxy)

    def _is_own(self, address: Address, number: str) -> bool:
        for entry in self._settings.own_hosts:
            try:
                if ip_address(number) in ip_network(entry, strict=False):
                    return True
            except ValueError:
                name, _, port = entry.lower().partition(":")
                if fnmatchcase(address.host, name) and port in ("", str(address.port)):
                    return True
        return False


GUARD = Service[Guard]("web_guard")


async def hop_refusal(name: str, address: Address, turn: Turn) -> str | None:
    """Why the gates would deny that tool an address, however the tool came to it."""
    tool = turn.raven.tools.toolset(turn.request.rights).get(name)
    if tool is None:
        return f"this turn may not use {name}."
    call = ToolCall("hop", name, {"url": str(address)})
    verdict = await turn.raven.tools.verdicts(call, tool, turn)
    return verdict.reason if isinstance(verdict, Deny) else None


async def _look_up(host: str) -> list[str]:
    found = await in_thread(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
    # IPv4 first: where IPv6 is broken, each of its addresses would cost a time-out.
    return sorted(dict.fromkeys(str(each[4][0]) for each in found), key=lambda each: ":" in each)


def _proxy_for(address: Address) -> str | None:
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(address.authority):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
