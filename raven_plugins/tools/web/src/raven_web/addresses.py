"""Web addresses in one spelling, and which IP addresses are public. Nothing here connects."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple, Self
from unicodedata import normalize
from urllib.parse import quote, urlsplit

from raven_kernel import ToolError

MAX_URL_CHARACTERS = 8000
PORTS = {"http": 80, "https": 443}
# Only a space, a control character or a letter outside ASCII is escaped.
UNESCAPED = "!#$%&'()*+,/:;=?@[]^|"
# Listed because `is_global` differs between Python's versions. The first match names it.
NOT_PUBLIC = {
    "loopback": "127.0.0.0/8 ::1/128",
    "link-local": "169.254.0.0/16 fe80::/10",
    "private": "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 fc00::/7",
    "carrier-grade NAT": "100.64.0.0/10",
    "multicast": "224.0.0.0/4 ff00::/8",
    "cloud platform": "168.63.129.16/32",
    "tunnelled IPv4": "::ffff:0:0/96 64:ff9b::/32 2002::/16 2001::/32",
    "reserved": "192.0.0.0/24 192.88.99.0/24 2001::/23 3fff::/20 ::/3 4000::/2 8000::/1",
}


def kind_of(address: IPv4Address | IPv6Address) -> str | None:
    """What keeps an address from being public, or `None` if it is."""
    for kind, networks in NOT_PUBLIC.items():
        if any(address in ip_network(each) for each in networks.split()):
            return kind
    return None if address.is_global else "reserved"


class Address(NamedTuple):
    scheme: str
    host: str
    port: int
    target: str = "/"
    fragment: str = ""

    @classmethod
    def parse(cls, url: str) -> Self:
        """Strict, so that no other reader of the result can find another host in it."""
        if len(url := url.strip()) > MAX_URL_CHARACTERS:
            raise ToolError(f"An address may hold {MAX_URL_CHARACTERS} characters at most.")
        has_scheme = re.match(r"[a-zA-Z][\w+.-]*:(?!\d+([/?#]|$))", url)
        try:
            parts = urlsplit(url if has_scheme else f"https://{url}")
            if parts.scheme not in PORTS:
                raise ToolError("Only http and https addresses can be opened.")
            if "@" in parts.netloc:
                raise ToolError("An address with a user name or password is not opened.")
            target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
            return cls(
                parts.scheme,
                _host(parts.hostname or ""),
                PORTS[parts.scheme] if parts.port is None else parts.port,
                quote(target, UNESCAPED),
                quote(parts.fragment, UNESCAPED),
            )
        except ValueError:
            raise ToolError("That is no valid address. Write it like https://host/path.") from None

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == PORTS[self.scheme] else f"{host}:{self.port}"

    def __str__(self) -> str:
        fragment = f"#{self.fragment}" if self.fragment else ""
        return f"{self.scheme}://{self.authority}{self.target}{fragment}"


def _host(written: str) -> str:
    if ":" in written and "%" not in written:
        return str(IPv6Address(written))
    host = (written if written.isascii() else _punycode(written)).removesuffix(".")
    if len(host) > 253 or not re.fullmatch(r"([a-z0-9_-]{1,63}\.)+", f"{host}."):
        raise ValueError(host)
    # Resolvers read 2130706433, 0x7f.1 and 0177.0.0.1 as numbers, and not all in the same way.
    if re.fullmatch(r"\d+|0x[0-9a-f]*", host.rpartition(".")[2]):
        try:
            ip_address(host)
        except ValueError:
            raise ToolError("Write an IPv4 address as four plain decimal numbers.") from None
    return host


def _punycode(name: str) -> str:
    """Not by Python's own codec, which takes straße.de for strasse.de, another owner's name."""
    import httpx2

    try:
        return httpx2.URL(host=normalize("NFKC", name)).raw_host.decode()
    except httpx2.InvalidURL:
        raise ValueError(name) from None
