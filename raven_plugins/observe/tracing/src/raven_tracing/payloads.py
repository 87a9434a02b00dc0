"""What spans name by id. It may come from a stranger, so each is checked as it is used."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter

from raven_kernel import Message, RavenError, tr
from raven_tracing.spans import Link, Prompt, Request, Setup, ToolDefinition

T = TypeVar("T")
MAX_MESSAGES = 1_000_000


class Incomplete(RavenError):
    """A payload is missing or damaged."""


class Payloads:
    def __init__(self, data: Mapping[str, Any]) -> None:
        self.data = data
        self._read: dict[tuple[str, type], Any] = {}
        self._last: tuple[str, tuple[Message, ...]] = "", ()

    def text(self, ref: str) -> str:
        return self._as(str, ref) if ref else ""

    def message(self, ref: str) -> Message:
        return self._as(Message, ref)

    def request(self, ref: str) -> Request:
        return self._as(Request, ref)

    def setup(self, ref: str) -> Setup:
        return self._as(Setup, ref)

    def tool(self, ref: str) -> ToolDefinition:
        return self._as(ToolDefinition, ref)

    def prompt(self, ref: str) -> Prompt:
        return self._as(Prompt, ref)

    def messages(self, ref: str) -> tuple[Message, ...]:
        """Reading a turn's lists in order costs only what each one adds."""
        links, start = [], tuple[Message, ...]()
        for name, link in self.links(ref):
            if name == self._last[0]:
                start = self._last[1]
                break
            links.append(link)
        if len(start) + sum(len(link.add) for link in links) > MAX_MESSAGES:
            raise Incomplete(tr("A list has more than {most:,} messages.", most=MAX_MESSAGES))
        self._last = ref, start + tuple(self.message(m) for e in reversed(links) for m in e.add)
        return self._last[1]

    def links(self, ref: str) -> Iterator[tuple[str, Link]]:
        """The parts of a list of messages, from its end."""
        seen = set()
        while ref:
            if ref in seen:
                raise _incomplete(ref)
            seen.add(ref)
            yield ref, (link := self._as(Link, ref))
            ref = link.after

    def _as(self, kind: type[T], ref: str) -> T:
        if (ref, kind) not in self._read:
            try:
                self._read[ref, kind] = _adapter(cast(type, kind)).validate_python(self.data[ref])
            except (KeyError, ValueError, TypeError, RavenError):
                raise _incomplete(ref) from None
        found: T = self._read[ref, kind]
        return found


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _incomplete(ref: str) -> Incomplete:
    return Incomplete(tr("The recording's payload {ref} is missing or damaged.", ref=ref or "-"))
