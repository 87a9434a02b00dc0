"""Where a request goes, and which key goes with it."""

import os
from dataclasses import dataclass, field

from raven_kernel import Model, ModelError


@dataclass(frozen=True)
class Endpoint:
    url: str
    key: str | None = field(repr=False)
    official: bool


@dataclass(frozen=True)
class Vendor:
    url: str
    key_variable: str
    url_variable: str

    @property
    def key(self) -> str | None:
        return os.environ.get(self.key_variable, "").strip() or None

    def endpoint(self, model: Model) -> Endpoint:
        """The vendor's key variable is for the vendor's address, never for another `base_url`."""
        usual = os.environ.get(self.url_variable, "").strip().rstrip("/") or self.url
        url = model.base_url or usual
        own_key = model.api_key.get_secret_value() if model.api_key else None
        key = own_key or (self.key if url == usual else None)
        if key is None and url == self.url:
            raise ModelError("auth", f"there is no key: {self.key_variable} is not set")
        if key and not (key.isascii() and key.isprintable()):
            raise ModelError("auth", f"{self.key_variable} holds a character that no key has")
        return Endpoint(url, key, official=url == self.url)
