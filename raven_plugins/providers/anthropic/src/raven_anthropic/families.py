"""What each generation of Claude accepts. A model newer than these counts as the newest."""

import re
from typing import NamedTuple

ALL_EFFORTS = ("low", "medium", "high", "xhigh", "max")


class Family(NamedTuple):
    """With `efforts` a model thinks adaptively; without, within a budget of tokens.

    always_thinks  it refuses to have thinking turned off
    binds          its thinking is signed together with everything before it
    """

    window: int | None = None
    efforts: tuple[str, ...] = ()
    always_thinks: bool = False
    binds: bool = False


def family_of(name: str) -> Family:
    """A gateway's name for a model, such as `anthropic/claude-opus-4.6`, counts too."""
    found = re.search(r"claude-(?:([a-z]+)-?)?(?:(\d+)(?:[-.](\d\d?)(?!\d))?)?", name)
    if not found:
        return Family()
    line, version = found[1], (int(found[2] or 0), int(found[3] or 0))
    if line in ("fable", "mythos"):
        return Family(1_000_000, ALL_EFFORTS, always_thinks=True, binds=version >= (5, 1))
    if version >= (5, 1):
        return Family(1_000_000, ALL_EFFORTS, always_thinks=line != "haiku", binds=True)
    if version >= (4, 7):
        return Family(1_000_000, ALL_EFFORTS)
    if version == (4, 6):
        return Family(1_000_000, ("low", "medium", "high", "max"))
    return Family(200_000 if found[2] else None)
