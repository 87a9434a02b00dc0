"""A request in digests, small enough to be kept in the session for the next process."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self
from zlib import crc32

from raven_kernel import Json, Message, ModelRequest, Turn
from raven_token_wise.cache.edits import Edits

FORMAT = 1
CHECKPOINTS = 8


@dataclass(frozen=True)
class Head:
    """All that precedes the messages, with the plugins that each part came from.

    tools  for each name, a digest and the plugin that offers it
    """

    model: str
    rights: int
    tools: dict[str, list[int | str]]
    tool_pickers: list[str]
    system: int
    instructions: dict[str, int]
    system_editors: dict[str, int]

    @classmethod
    def of(cls, request: ModelRequest, edits: Edits, turn: Turn) -> Self:
        owners = turn.raven.tools.owners
        pickers = [*edits.tool_pickers, *(edit.plugin for edit in edits.editors_of("tools"))]
        return cls(
            model=request.model.identity,
            rights=_digest(repr(turn.request.rights.tools)),
            tools={t.name: [_digest(t.schema), owners.get(t.name, "")] for t in request.tools},
            tool_pickers=sorted(set(pickers)),
            system=_digest(request.system),
            instructions={name: _digest(text) for name, text in edits.instructions.items()},
            system_editors={e.plugin: _digest(e.after.system) for e in edits.editors_of("system")},
        )


@dataclass(frozen=True)
class Outline:
    """Without `checkpoints`, the messages were the stored ones, so the session itself has them.

    checkpoints  pairs of a count of messages and the digest of that many
    rewriters    who had changed the messages, and whether that was their job
    faults       how often each plugin has broken the prefix
    """

    head: Head
    checkpoints: list[list[int]] = field(default_factory=list)
    rewriters: dict[str, bool] = field(default_factory=dict)
    faults: dict[str, int] = field(default_factory=dict)

    @classmethod
    def read(cls, data: Json) -> Self | None:
        """`None` for a note of another format, which costs one report at most."""
        if data.get("format") != FORMAT:
            return None
        return cls(Head(**data["head"]), data["checkpoints"], data["rewriters"], data["faults"])

    def as_json(self) -> Json:
        return {"format": FORMAT, **vars(self), "head": vars(self.head)}


class Chain:
    """The digest of each prefix of the messages. Only those that are new are read."""

    def __init__(self) -> None:
        self._digests = [0]

    def keep(self, count: int) -> None:
        del self._digests[count + 1 :]

    def checkpoints(self, messages: Sequence[Message]) -> list[list[int]]:
        counts = {len(messages) * share // CHECKPOINTS for share in range(1, CHECKPOINTS + 1)}
        return [[count, self._of(messages, count)] for count in sorted(counts)]

    def mismatch(self, messages: Sequence[Message], checkpoints: list[list[int]]) -> int | None:
        """How many messages are known to be as they were, unless all are."""
        good = 0
        for count, digest in checkpoints:
            if count > len(messages) or self._of(messages, count) != digest:
                return good
            good = count
        return None

    def _of(self, messages: Sequence[Message], count: int) -> int:
        for message in messages[len(self._digests) - 1 : count]:
            calls = [(call.id, call.name, call.arguments) for call in message.calls]
            images = [len(image.data) for image in message.images]
            text = f"{message.role}{message.content}{calls}{images}"
            self._digests.append(_digest(text, self._digests[-1]))
        return self._digests[count]


def _digest(text: str, start: int = 0) -> int:
    return crc32(text.encode(errors="replace"), start)
