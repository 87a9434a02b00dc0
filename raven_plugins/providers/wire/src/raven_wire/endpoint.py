"""Where a request goes, and which key goes with it."""

import os
import re
from dataclasses import dataclass, field

from raven_kernel import ConfigError, Model, ModelError, tr


@dataclass(frozen=True)
class Endpoint:
    url: str
    key: str | None = field(repr=False)
    official: bool

    def at(self, path: str) -> str:
        """A query, such as Azure's `api-version`, stays at the end."""
        base, mark, query = self.url.partition("?")
        return f"{base}{path}{mark}{query}"


@dataclass(frozen=True)
class Vendor:
    """`surplus` matches a path that the provider adds itself, but that people paste too."""

    url: str
    key_variable: str
    url_variable: str
    surplus: str = ""

    @property
    def key(self) -> str | None:
        return os.environ.get(self.key_variable, "").strip() or None

    def address(self, model: Model) -> str:
        url = model.base_url or self._usual()
        if not re.match(r"https?://[^/]", url, re.IGNORECASE):
            text = tr(
                "{variable} must be an address such as {url}.",
                variable=self.url_variable,
                url=self.url,
            )
            raise ConfigError(text)
        return self._trimmed(url)

    def endpoint(self, model: Model) -> Endpoint:
        """The vendor's key variable is for the vendor's address, never for another `base_url`."""
        url = self.address(model)
        own_key = model.api_key.get_secret_value() if model.api_key else None
        key = own_key or (self.key if url == self._trimmed(self._usual()) else None)
        if key is None and url == self.url:
            text = tr("there is no key: {variable} is not set", variable=self.key_variable)
            if self.key:
                text = tr(
                    "there is no key: {variable} goes only to {address}",
                    variable=self.key_variable,
                    address=self.url_variable,
                )
            raise ModelError("auth", text)
        if key and not (key.isascii() and key.isprintable()):
            raise ModelError(
                "auth",
                tr("{variable} holds a character that no key has", variable=self.key_variable),
            )
        return Endpoint(url, key, official=url == self.url)

    def _usual(self) -> str:
        return os.environ.get(self.url_variable, "").strip() or self.url

    def _trimmed(self, url: str) -> str:
        base, mark, query = url.partition("?")
        return re.sub(f"(?:{self.surplus})$", "", base.rstrip("/")) + mark + query
