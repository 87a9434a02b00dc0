"""The `[plugins.email]` table."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, SecretStr, model_validator

from raven_kernel import RavenError, tr

if TYPE_CHECKING:
    from ssl import SSLContext

ADDRESS = re.compile(r"(?!.*=\?)[a-z0-9#$&'*+/=?^_`{|}~.-]{1,64}@[a-z0-9-]+(\.[a-z0-9-]+)*")
TLS_PORTS = (465, 993)


def _address(text: str) -> str:
    if not ADDRESS.fullmatch(address := text.strip().lower()):
        raise ValueError(tr("must be a bare address, such as raven@example.org"))
    return address


def _host(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+|[\da-f]*:[\da-f]*:[\da-f:]*", host := text.strip().lower()):
        raise ValueError(tr("must be a host's name alone, such as mail.example.org"))
    return host


Security = Literal["tls", "starttls", "none"]
Host = Annotated[str, AfterValidator(_host)]
Port = Annotated[int, Field(ge=1, le=65535)]


@dataclass(frozen=True)
class Server:
    host: str
    port: int
    security: Security
    username: str
    password: str = field(repr=False)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class Settings(BaseModel):
    address: Annotated[str, AfterValidator(_address)]
    password: SecretStr
    imap_host: Host
    smtp_host: Host
    imap_port: Port = 993
    smtp_port: Port = 587
    imap_security: Security | None = None
    smtp_security: Security | None = None
    username: str | None = None
    smtp_username: str | None = None
    smtp_password: SecretStr | None = None
    ca_file: Path | None = None
    folder: str = "INBOX"
    name: str = Field("Raven", pattern=r"^[^\r\n]*$")
    authserv_id: Host | None = None
    poll_seconds: float = Field(30, gt=0, le=600)
    mails_per_hour: int = Field(30, ge=1)

    @model_validator(mode="after")
    def _no_password_in_the_clear(self) -> Self:
        for server in (self.imap, self.smtp):
            if server.security == "none" and not _is_loopback(server.host):
                text = tr(
                    'The password would go to {host} in the clear. Use "tls" or "starttls".',
                    host=server.host,
                )
                raise ValueError(text)
        return self

    @property
    def imap(self) -> Server:
        security = self.imap_security or _usual(self.imap_port)
        login = self.username or self.address, self.password.get_secret_value()
        return Server(self.imap_host, self.imap_port, security, *login)

    @property
    def smtp(self) -> Server:
        security = self.smtp_security or _usual(self.smtp_port)
        password = (self.smtp_password or self.password).get_secret_value()
        username = self.smtp_username or self.imap.username
        return Server(self.smtp_host, self.smtp_port, security, username, password)

    def tls(self, folder: Path) -> "SSLContext":
        """`folder` is that of the settings file."""
        import ssl

        file = self.ca_file and folder / self.ca_file.expanduser()
        try:
            return ssl.create_default_context(cafile=file)
        except OSError as error:
            text = tr("ca_file: {file} is no PEM certificate: {why}", file=file, why=error)
            raise RavenError(text) from None


def _usual(port: int) -> Security:
    return "tls" if port in TLS_PORTS else "starttls"


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"
