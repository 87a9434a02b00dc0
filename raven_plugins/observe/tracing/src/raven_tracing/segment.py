"""One file of a session's trace. It holds every payload that its spans name, each of them once.

So a file can be read, pinned or deleted alone.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import IO, Any

from pydantic_core import from_json, to_json

from raven_kernel import Json, Message, well_formed

FORMAT = 1
HEADER = b'{"trace_format":%d}\n' % FORMAT
PAYLOAD = re.compile(rb'^\{"id":"(\w{16})","data":.*\}$', re.MULTILINE)
HISTORY = b'{"span":"history"'
Mask = Callable[[str], str]


@dataclass
class Chain:
    """The last list of messages: each one's id, and that of the list up to it."""

    messages: tuple[Message, ...] = ()
    ids: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)


class Segment:
    def __init__(self, path: Path, mask: Mask) -> None:
        self.path, self.mask = path, mask
        content = path.read_bytes() if path.exists() else b""
        self.size = len(content)
        self.opening = max(content.find(HISTORY), 0)
        """What the history that it began with takes, which a further file would repeat."""
        self._known = {each.decode() for each in PAYLOAD.findall(content)}
        self._chains: dict[str, Chain] = {}
        self.prompts: dict[object, str] = {}
        """The ids of the last turn's prompts and tools, which the next will likely have too."""
        # A torn line is ended and left in place.
        self._waiting = [HEADER] if not content else [] if content.endswith(b"\n") else [b"\n"]

    def is_current(self) -> bool:
        """Another process may have added to the file, or deleted it."""
        return self.size == (self.path.stat().st_size if self.path.exists() else 0)

    def payload(self, data: Any) -> str:
        content = self._encode(data)
        return self._keep(_digest(content), content)

    def message(self, message: Message) -> str:
        fields = {name: getattr(message, name) for name in Message.__dataclass_fields__}
        fields["calls"] = [_said(vars(call)) for call in message.calls]
        return self.payload(_said(fields))

    def messages(self, messages: tuple[Message, ...], purpose: str = "main") -> str:
        """A list is stored as what it adds to the longest known list that it begins with."""
        chain = self._chains.setdefault(purpose, Chain())
        same = len(chain.messages)
        if messages[:same] != chain.messages:
            pairs = enumerate(zip(messages, chain.messages, strict=False))
            same = next((n for n, (new, old) in pairs if new != old), min(same, len(messages)))
        del chain.ids[same:], chain.links[same:]
        for message in messages[same:]:
            chain.ids.append(self.message(message))
            chain.links.append(_digest("".join([*chain.links[-1:], chain.ids[-1]]).encode()))
        chain.messages = messages
        known = next(
            (n for n in range(len(messages), 0, -1) if chain.links[n - 1] in self._known), 0
        )
        if known == len(messages):
            return chain.links[-1] if messages else ""
        node = {"after": chain.links[known - 1] if known else "", "add": chain.ids[known:]}
        return self._keep(chain.links[-1], to_json(node))

    def add(self, span: Json) -> Json:
        self._waiting.append(self._encode(span := _said(span)) + b"\n")
        if span["span"] == "history" and not self.opening:
            self.opening = self.size + sum(map(len, self._waiting))
        return span

    def as_written(self, spans: list[Json]) -> list[Json]:
        """Plain data, with secrets masked."""
        return [from_json(self._encode(span)) for span in spans]

    def flush(self, file: IO[bytes]) -> None:
        """In one write, so that the lines of two processes do not mix."""
        content, self._waiting = b"".join(self._waiting), []
        self.size += len(content)
        while content:
            content = content[os.write(file.fileno(), content) :]

    def _keep(self, name: str, content: bytes) -> str:
        if name not in self._known:
            self._known.add(name)
            self._waiting.append(b'{"id":"%b","data":%b}\n' % (name.encode(), content))
        return name

    def _encode(self, data: Any) -> bytes:
        try:
            text = to_json(data, fallback=str, inf_nan_mode="null").decode()
            if self.mask(text) == text:
                return text.encode()
        except ValueError:  # half a surrogate pair
            pass
        # Text by text, since a mask across the JSON itself could break it.
        return to_json(masked(data, self.mask), fallback=str, inf_nan_mode="null")


def masked(value: Any, mask: Mask) -> Any:
    if isinstance(value, str | Path):
        return mask(well_formed(str(value)))
    if isinstance(value, list | tuple):
        return [masked(each, mask) for each in value]
    if isinstance(value, dict):
        return {masked(key, mask): masked(each, mask) for key, each in value.items()}
    return masked(vars(value), mask) if hasattr(value, "__dataclass_fields__") else value


def _said(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()[:16]
