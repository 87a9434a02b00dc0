"""The tables under `[plugins.mcp.servers]`."""

import re
from contextlib import suppress
from hashlib import sha256
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, Field, model_validator

from raven_kernel import tr

SERVER_NAME = r"[A-Za-z0-9_-]{1,32}"


def _name(name: str) -> str:
    if not re.fullmatch(SERVER_NAME, name):
        raise ValueError(tr("a server's name must be 1 to 32 of A-Z a-z 0-9 _ -"))
    return name


def _address(url: str) -> str:
    with suppress(ValueError):  # its words may quote a password
        parts = urlsplit(url := url.strip())
        host, _port = parts.hostname, parts.port  # reading the port checks it
        if parts.scheme in ("http", "https") and host:
            return url
    raise ValueError(tr("must be an address such as https://example.com/mcp"))


def _header(value: str) -> str:
    if not ((value := value.strip()).isascii() and value.isprintable()):
        raise ValueError(tr("holds a line break or a character that no header can carry"))
    return value


Address = Annotated[str, AfterValidator(_address)]
Seconds = Annotated[float, Field(gt=0)]


class OAuthSettings(BaseModel, frozen=True, defer_build=True):
    grant: Literal["browser", "client_credentials"] = "browser"
    issuer: Address | None = None
    check_issuer: bool = True
    client_id: str | None = None
    client_secret: str | None = Field(default=None, repr=False)
    private_key: str | None = Field(default=None, repr=False)
    algorithm: str = "RS256"
    scopes: tuple[str, ...] | None = None
    redirect_uri: Address | None = None
    client_metadata_url: Address | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not self.client_id and (
            self.client_secret or self.private_key or self.grant != "browser"
        ):
            raise ValueError(tr("client_id is missing"))
        if self.client_id and not self.issuer:
            raise ValueError(
                tr("client_id needs issuer, the address of the service that gave it out")
            )
        return self


class ServerSettings(BaseModel, frozen=True, defer_build=True):
    command: str | None = None
    args: tuple[str, ...] = Field(default=(), repr=False)
    env: dict[str, str] = Field(default={}, repr=False)
    cwd: str | None = None
    url: Address | None = Field(default=None, repr=False)
    headers: dict[str, Annotated[str, AfterValidator(_header)]] = Field(default={}, repr=False)
    oauth: OAuthSettings | None = None
    enabled: bool = True
    trust: bool = False
    load: Literal["auto", "always", "on_demand"] = "auto"
    connect_seconds: Seconds = 20
    call_seconds: Seconds | None = None

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError(tr("give either command or url"))
        others = ("headers", "oauth") if self.command else ("args", "env", "cwd")
        if stray := [key for key in others if getattr(self, key)]:
            text = tr(
                "{key} is for a server with a {transport}",
                key=stray[0],
                transport="url" if self.command else "command",
            )
            raise ValueError(text)
        return self

    @property
    def identity(self) -> str:
        """A hash of what decides which tools the server has, since that includes secrets."""
        reach = {"command", "args", "env", "cwd", "url", "headers", "oauth"}
        return sha256(self.model_dump_json(include=reach).encode()).hexdigest()


class Servers(BaseModel, frozen=True, defer_build=True):
    servers: dict[Annotated[str, AfterValidator(_name)], ServerSettings] = {}
