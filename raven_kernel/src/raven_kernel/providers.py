"""The seam between the loop and a vendor."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from raven_kernel.errors import ConfigError
from raven_kernel.events import Event
from raven_kernel.language import tr
from raven_kernel.messages import Json, Message, Usage
from raven_kernel.settings import Model
from raven_kernel.text import estimate_tokens
from raven_kernel.tools import Tool

Emit = Callable[[Event], Awaitable[None]]


@dataclass(frozen=True, kw_only=True)
class Caching:
    """What the vendor is asked to cache. A provider uses the parts that its endpoint takes.

    key    the same for requests that begin alike
    after  the messages, by index, that each end a prefix to be cached
    """

    key: str = ""
    ttl: Literal["5m", "1h"] = "5m"
    tools: bool = False
    system: bool = False
    after: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ModelRequest:
    """`memo` lasts from step to step of a session, for whatever a provider need not redo.

    A request with another `purpose` than "main" is a side call, whose text is not streamed.
    Without `fallbacks` of its own, it has those of the settings.
    """

    model: Model
    messages: tuple[Message, ...]
    system: str = ""
    tools: tuple[Tool, ...] = ()
    purpose: str = "main"
    fallbacks: tuple[Model, ...] | None = None
    caching: Caching | None = None
    memo: dict[Any, Any] = field(default_factory=dict, repr=False, compare=False)

    @property
    def fixed_tokens(self) -> int:
        """The estimate for the system text and the tools."""
        return estimate_tokens(self.system + "".join(tool.schema for tool in self.tools))


@dataclass(frozen=True)
class ModelResponse:
    message: Message
    usage: Usage = Usage()
    finish: Literal["stop", "length", "refusal"] = "stop"


class Provider(ABC):
    """A way to reach models. One that is `universal` is asked after all the others."""

    name: str
    universal = False

    @abstractmethod
    async def complete(self, request: ModelRequest, emit: Emit) -> ModelResponse:
        """Make one attempt, emitting `TextDelta` and `ReasoningDelta`, or raise `ModelError`."""

    def serves(self, model: Model) -> bool:
        return model.provider == self.name

    def default_model(self) -> str | None:
        """The `PROVIDER/MODEL` to use when none is set, if the environment has a key for one."""
        return None

    def known_window(self, model: Model) -> int | None:
        """The model's context window, if that is known without asking anybody."""
        return None

    async def context_window(self, model: Model) -> int | None:
        """Asked once, and only when a request is large enough for it to matter."""
        return self.known_window(model)

    async def list_models(self, model: Model) -> list[str]:
        """The names that the model's endpoint offers, if it will tell."""
        return []

    def render(self, request: ModelRequest) -> Json:
        """The request as it would be sent, without credentials."""
        raise ConfigError(tr("The provider {name} cannot show its requests.", name=self.name))
