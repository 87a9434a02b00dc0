"""What a conversation is made of, in no vendor's format."""

import base64
import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, get_args

from raven_kernel.text import estimate_tokens, well_formed

Json = dict[str, Any]
CallStatus = Literal["ok", "error", "denied", "cancelled", "interrupted"]

TOKENS_PER_IMAGE = 1600
TOKENS_OF_FRAMING = 8


@dataclass(frozen=True)
class Image:
    """A picture; `data` is base64."""

    media_type: str
    data: str = field(repr=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.data, str) and self.data.isascii()):
            raise TypeError("an Image's data must be base64 text")

    @classmethod
    def from_bytes(cls, content: bytes, media_type: str = "image/png") -> Self:
        return cls(media_type, base64.b64encode(content).decode())


@dataclass(frozen=True)
class File:
    """A file for the person, which leaves with the reply. A relative path is in the workspace."""

    path: Path


@dataclass(frozen=True)
class ToolCall:
    """A call that the model made. One with a `fault` could not be read, and never runs."""

    id: str
    name: str
    arguments: Json = field(default_factory=dict)
    fault: str | None = None
    opaque: Json = field(default_factory=dict)

    @property
    def wire_name(self) -> str:
        """The name in a form that endpoints take back, whatever the model made up."""
        return re.sub(r"[^A-Za-z0-9_-]", "_", self.name)[:64] or "unnamed"


@dataclass(frozen=True)
class ToolResult:
    text: str = ""
    images: tuple[Image, ...] = ()
    status: CallStatus = "ok"
    files: tuple[File, ...] = ()

    def __post_init__(self) -> None:
        """Checked here, so that a slip is that call's error and never reaches the history."""
        object.__setattr__(self, "images", tuple(self.images))
        object.__setattr__(self, "files", tuple(self.files))
        if not (isinstance(self.text, str) and all(isinstance(i, Image) for i in self.images)):
            raise TypeError("a ToolResult holds a string and Image objects")
        if not all(isinstance(file, File) and os.fspath(file.path) for file in self.files):
            raise TypeError("a ToolResult's files are File objects, each with a path")
        if self.status not in get_args(CallStatus):
            raise TypeError(f"a ToolResult's status is one of {get_args(CallStatus)}")


@dataclass(frozen=True)
class Message:
    """One entry of a history. It never changes once it is stored.

    `context` is what the harness adds to a user's message, or says on its own: the time, recalled
    notes, a hook's remark. `opaque` holds what only the endpoint that wrote it may see again, such
    as a signature, under that model's `identity`. `injected` is the id of a request that joined
    the `turn` later. A tool's result is `untrusted` if its turn was by then, and its `files`
    are for the turn's reply.
    """

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    context: str = ""
    images: tuple[Image, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    reasoning: str | None = None
    model: str | None = None
    opaque: Json = field(default_factory=dict)
    call_id: str | None = None
    status: CallStatus | None = None
    turn: str = ""
    injected: str | None = None
    untrusted: bool = False
    files: tuple[File, ...] = ()

    def __post_init__(self) -> None:
        for name in ("text", "context", "reasoning"):
            if value := getattr(self, name):
                object.__setattr__(self, name, well_formed(value))

    @property
    def content(self) -> str:
        """The text that the model reads."""
        if not self.context:
            return self.text
        return f"{self.text}\n\n<context>\n{self.context}\n</context>".lstrip("\n")

    @cached_property
    def tokens(self) -> int:
        calls = "".join(f"{call.id}{call.name}{call.arguments}" for call in self.calls)
        return (
            estimate_tokens(self.content + calls + (self.reasoning or ""))
            + TOKENS_PER_IMAGE * len(self.images)
            + TOKENS_OF_FRAMING * (1 + len(self.calls))
        )


@dataclass(frozen=True)
class Usage:
    """Token counts. `input_tokens` includes those read from and written to the cache."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )
