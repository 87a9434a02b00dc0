"""[plugins.otel], and the standard variables that the SDK leaves to its caller."""

import os
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, HttpUrl, SecretStr

from raven_kernel import RavenError, tr

PATH = "/v1/traces"
PROTOCOL = "http/protobuf"


class Settings(BaseModel):
    endpoint: HttpUrl | None = None
    headers: dict[str, SecretStr] = {}
    flush_seconds: float = Field(5, gt=0, le=25)

    @property
    def url(self) -> str | None:
        """`None` leaves it to the exporter, which reads the variables."""
        if not self.endpoint:
            return None
        parts = urlsplit(str(self.endpoint))
        return parts._replace(path=parts.path.rstrip("/").removesuffix(PATH) + PATH).geturl()

    @property
    def host(self) -> str:
        """For people, so without any password or query."""
        url = self.url or variable("ENDPOINT") or "http://localhost:4318"
        return url.partition("?")[0].rpartition("@")[2].split("//")[-1].partition("/")[0]


def variable(name: str) -> str:
    names = f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}"
    return next(filter(None, (os.environ.get(each, "").strip() for each in names)), "")


def switched_off_by() -> str | None:
    for name, value in ("OTEL_SDK_DISABLED", "true"), ("OTEL_TRACES_EXPORTER", "none"):
        if os.environ.get(name, "").strip().lower() == value:
            return name
    return None


def check_protocol(settings: Settings) -> None:
    if not settings.endpoint and variable("PROTOCOL") not in ("", PROTOCOL):
        text = tr(
            "The OTEL variables ask for {protocol}, and Raven sends only http/protobuf. "
            "Set plugins.otel.endpoint to the collector's HTTP address, usually on port 4318.",
            protocol=variable("PROTOCOL"),
        )
        raise RavenError(text)
