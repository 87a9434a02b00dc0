"""What counts as the same in two runs: all but what the harness makes anew each time."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, Literal, Self

from raven_kernel import Json, Message

# Only in what the harness adds. A date in the user's own words is a true difference.
TIME = re.compile(r"(?:[A-Z][a-z]{2} )?\d{4}-\d\d-\d\d[ T]\d\d:\d\d[\d:.]*(?: ?[+-]\d\d:?\d\d|Z)?")
# What a path may follow with no space: an escape in JSON text, a colour code, a flag such as -I.
NO_FOLDER = re.compile(r"(?:\\[nrt]|\[[\d;]*m|(?<!\S)-\w)\Z")
PLACES = ("workspace", "home", "user")
Difference = tuple[str, Any, Any]


@dataclass(frozen=True)
class Divergence:
    """`index` counts an attempt's model calls, tool calls or replies, from 0."""

    kind: Literal["llm", "tool", "reply"]
    index: int
    field: str
    recorded: Any
    live: Any


class Paths:
    """Replaces folders in any text of a value. Of two pairs with one old path, the first counts."""

    def __init__(self, pairs: Sequence[tuple[str, str]]) -> None:
        self._new = {old: new for old, new in reversed(pairs) if re.match("~?/.", old)}
        longest_first = "|".join(map(re.escape, sorted(self._new, key=len, reverse=True)))
        # In ASCII, since Chinese puts no space around a path.
        self._pattern = re.compile(rf"(?:{longest_first or '(?!)'})(?![\w-]|\.\w)", re.ASCII)

    @classmethod
    def between(cls, old: Mapping[str, str], new: Mapping[str, str]) -> Self:
        return cls([(path, new[name]) for name, path in spellings(old) if name in new])

    def message(self, message: Message) -> Message:
        """In its calls, so that the gates judge the place that was meant."""
        calls = tuple(replace(call, arguments=self(call.arguments)) for call in message.calls)
        return replace(message, calls=calls) if calls else message

    def __call__(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._pattern.sub(self._replace, value)
        if isinstance(value, list | tuple):
            return [self(each) for each in value]
        if isinstance(value, dict):
            return {self(key): self(each) for key, each in value.items()}
        return value

    def _replace(self, found: re.Match[str]) -> str:
        """Not the end of a longer path. A look-behind would make the search many times slower."""
        before = found.string[max(found.start() - 20, 0) : found.start()]
        inside = re.match(r"[\w.~-]", before[-1:], re.ASCII) and not NO_FOLDER.search(before)
        return found[0] if inside else self._new[found[0]]


def spellings(places: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each place's name and path, and that from `~` if it is below the user's folder."""
    user = places.get("user", "~")
    for name in filter(places.__contains__, PLACES):
        yield name, places[name]
        if places[name].startswith(f"{user}/"):
            yield name, "~" + places[name].removeprefix(user)


def neutral(*runs: Mapping[str, str]) -> Paths:
    return Paths([(path, f"<{name}>") for run in runs for name, path in spellings(run)])


def view(message: Message, paths: Paths) -> Json:
    """What is compared of a message. Ids, reasoning and vendors' signatures are not."""
    fields = {
        "role": message.role,
        "text": message.text,
        "context": TIME.sub("<time>", message.context),
        "calls": [{"name": call.name, "arguments": call.arguments} for call in message.calls],
        "images": [image.media_type for image in message.images],
    }
    shown: Json = paths({name: value for name, value in fields.items() if value})
    return shown


class Histories:
    """Compares one pair of growing lists after another, and only what is new in each."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._last: tuple[Sequence[Message], Sequence[Message]] = (), ()
        self._told: set[tuple[int, str, str]] = set()

    def differences(
        self, recorded: Sequence[Message], live: Sequence[Message]
    ) -> Iterator[Difference]:
        pair = recorded, live
        same = min(map(len, self._last))
        if any(new[:same] != old[:same] for new, old in zip(pair, self._last, strict=True)):
            same = 0
        self._last = pair
        for n, messages in enumerate(zip_longest(recorded[same:], live[same:]), same):
            if messages[0] is messages[1]:
                continue
            old, new = (each and view(each, self._paths) for each in messages)
            if old != new and (told := (n, repr(old), repr(new))) not in self._told:
                self._told.add(told)
                yield f"messages[{n}]", old, new
            if old != new and len(recorded) != len(live):
                return  # all that follows is out of step
