import re
from ipaddress import ip_network
from typing import Literal, Self

from pydantic import BaseModel, Field, SecretStr, field_validator, model_validator

from raven_kernel import tr


class Settings(BaseModel):
    own_hosts: list[str] = []
    trust_proxy: bool = False
    timeout_seconds: float = Field(30, gt=0, le=240)
    max_bytes: int = Field(20_000_000, ge=1000)
    search: Literal["searxng", "brave", "tavily"] | None = None
    search_url: str = ""
    search_key: SecretStr = SecretStr("")

    @field_validator("own_hosts")
    @classmethod
    def _are_hosts(cls, entries: list[str]) -> list[str]:
        for entry in entries:
            if not re.fullmatch(r"(\*\.)?[\w.-]+(:\d+)?", entry, re.ASCII):
                try:
                    ip_network(entry, strict=False)
                except ValueError:
                    raise ValueError(
                        tr("write each like nas.lan, *.corp.example, localhost:3000 or 10.1.0.0/16")
                    ) from None
        return entries

    @model_validator(mode="after")
    def _can_search(self) -> Self:
        key = self.search_key.get_secret_value().strip()
        if not self.search and (key or self.search_url):
            raise ValueError(tr('also set search to "searxng", "brave" or "tavily"'))
        if (self.search == "searxng" or self.search_url) and not re.match(
            r"https?://.", self.search_url
        ):
            raise ValueError(tr("set search_url to an address such as http://127.0.0.1:8888"))
        if self.search in ("brave", "tavily") and not key:
            raise ValueError(tr("set search_key to your key for {engine}", engine=self.search))
        if not (key.isascii() and key.isprintable()):
            raise ValueError(tr("search_key holds a character that no key has; copy it again"))
        return self
