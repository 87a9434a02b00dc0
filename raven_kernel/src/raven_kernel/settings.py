"""The kernel's own settings."""

import re
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr

from raven_kernel.language import Language, tr
from raven_kernel.turns import Mode


def _model_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+/.+", name):
        raise ValueError(tr("write it as PROVIDER/MODEL; a compatible server's is openai/MODEL"))
    return name


def _url(url: str) -> str | None:
    if not (url := url.strip()):
        return None
    with suppress(ValueError):  # its words would quote the address, and any password in it
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url.rstrip("/")
    raise ValueError(tr("must be an address such as http://127.0.0.1:8080/v1"))


def _key(key: SecretStr) -> SecretStr | None:
    text = key.get_secret_value().strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError(tr("holds a line break or a character that no key has; copy it again"))
    return SecretStr(text) if text else None


Count = Annotated[int, Field(ge=1)]
Seconds = Annotated[float, Field(gt=0)]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Price(_Table):
    """US dollars for a million tokens. A cache price that is not given is that of input."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


class Model(_Table):
    """A model and how to reach it."""

    model: Annotated[str, AfterValidator(_model_name)]
    base_url: Annotated[str, AfterValidator(_url)] | None = None
    api_key: Annotated[SecretStr, AfterValidator(_key)] | None = None
    context_window: Annotated[int, Field(ge=1000)] | None = None
    max_output_tokens: Count | None = None
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = (
        None
    )
    timeout_seconds: Seconds = 300
    price: Price | None = None

    @property
    def provider(self) -> str:
        return self.model.partition("/")[0]

    @property
    def name(self) -> str:
        """The model's name without its provider."""
        return self.model.partition("/")[2]

    @property
    def identity(self) -> str:
        """The model at its endpoint. The address is hashed, since it may hold a password."""
        if not self.base_url:
            return self.model
        return f"{self.model}@{_short_hash(self.base_url)}"


@lru_cache
def _short_hash(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:8]


class Limits(_Table):
    iterations: Count = 100
    repeats: Annotated[int, Field(ge=2)] = 8
    retries: Annotated[int, Field(ge=0)] = 3
    retry_wait_seconds: Seconds = 60
    hook_seconds: Seconds = 30
    tool_seconds: Seconds = 300
    tool_output_characters: Annotated[int, Field(ge=1000)] = 30_000
    tool_schema_bytes: Annotated[int, Field(ge=0)] = 4000
    user_turns: Count = 4
    system_turns: Count = 2


class Profile(_Table):
    """A named set of plugins, as `-p`, `--without`, `--only` and `--set` would give it."""

    plugins: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    only: tuple[str, ...] | None = None
    set: dict[str, Any] = {}


class Settings(Model):
    """The top of the file. Without a `model`, the providers look for a vendor's key."""

    model: Annotated[str, AfterValidator(_model_name)] = ""
    mode: Mode = "auto"
    language: Language = "en"
    fallbacks: tuple[Model, ...] = ()
    limits: Limits = Field(default_factory=Limits.model_construct)
    services: dict[str, str] = {}
    plugins: dict[str, dict[str, Any]] = {}
    profiles: dict[str, Profile] = {}


class Switches(_Table):
    """The keys that every plugin's table has."""

    enabled: bool = True
    required: bool | None = None
    uninstalled: bool = False
