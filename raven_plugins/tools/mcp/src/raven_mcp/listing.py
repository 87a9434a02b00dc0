"""What a server offers, ready for the model, and the copy that spares starting it."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple, Self

from raven_kernel import Json, shorten, write_private
from raven_mcp.files import Files

READERS = ("resources", "prompts")
MAX_DESCRIPTION = 4000
FORMAT = 1


class Offer(NamedTuple):
    description: str
    parameters: Json
    read_only: bool


class Listing(NamedTuple):
    """`readers` says which of resources and prompts there are; `size` is the tools' bytes.

    A `stalled` server gave no list within its time limit.
    """

    tools: Mapping[str, Offer] = {}
    readers: Sequence[str] = ()
    left_out: Sequence[str] = ()
    size: int = 0
    stalled: bool = False

    @classmethod
    def of(cls, entries: Iterable[Any], readers: list[str]) -> Self:
        """From a server's own entries. A bad one costs only itself."""
        from raven_mcp.schemas import repaired

        tools, left_out = {}, []
        for entry in entries:
            name = entry.get("name") if isinstance(entry, dict) else None
            try:
                if not (name and isinstance(name, str)):
                    raise ValueError("it has no name")
                hints = entry.get("annotations")
                about = str(entry.get("description") or entry.get("title") or "").strip()
                tools[name] = Offer(
                    shorten(about or repr(name), MAX_DESCRIPTION),
                    repaired(entry.get("inputSchema")),
                    isinstance(hints, dict) and hints.get("readOnlyHint") is True,
                )
            except ValueError as error:
                left_out.append(f"the tool {name!r:.80} is left out: {error}.")
        return cls(tools, readers, left_out, len(json.dumps(tools)))

    @classmethod
    def load(cls, files: Files, identity: str) -> Self | None:
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            stored = json.loads((files.folder / "tools.json").read_bytes())
            if (stored.pop("format"), stored.pop("identity")) == (FORMAT, identity):
                tools = {name: Offer(*each) for name, each in stored.pop("tools").items()}
                return cls(tools, **stored)
        return None

    def save(self, files: Files, identity: str) -> None:
        content = json.dumps({"format": FORMAT, "identity": identity, **self._asdict()})
        with suppress(OSError):  # without the copy, the next start is only slower
            write_private(files.folder / "tools.json", content.encode())


def public_name(server: str, tool: str, servers: Collection[str], *, reader: bool = False) -> str:
    """`mcp_<server>_<tool>`, with a hash if that is changed or could be another's.

    It depends on no other tool, so a permission rule keeps meaning the same one.
    """
    whole = f"mcp_{server}_{tool}"
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", whole)
    taken = any(len(each) > len(server) and plain.startswith(f"mcp_{each}_") for each in servers)
    if plain == whole and len(whole) <= 64 and not taken and (reader or tool not in READERS):
        return whole
    return f"{plain[:55]}_{sha256(ascii((server, tool, reader)).encode()).hexdigest()[:8]}"
