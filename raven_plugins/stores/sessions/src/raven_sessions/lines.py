"""A session file's format: a header, then one record a line, each with its `type`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from raven_kernel import CallStarted, Message, Note, RavenError, Record, RolledBack, tr

VERSION = 1
TYPES: dict[type[Record], str] = {
    Message: "message",
    CallStarted: "started",
    RolledBack: "rollback",
    Note: "note",
}
ADAPTERS: dict[str, TypeAdapter[Any]] = {name: TypeAdapter(kind) for kind, name in TYPES.items()}


@dataclass(frozen=True)
class Header:
    name: str
    workspace: str


def write_header(header: Header) -> bytes:
    return json.dumps({"type": "session", "version": VERSION, **vars(header)}).encode() + b"\n"


def write_record(record: Record) -> bytes:
    name = TYPES[type(record)]
    fields = ADAPTERS[name].dump_json(record, exclude_defaults=True)[1:-1]
    return b'{"type":"%b"%b%b}\n' % (name.encode(), b"," if fields else b"", fields)


def read_line(line: bytes, path: Path) -> Header | Record | None:
    """`None` if the line is damaged."""
    try:
        fields = json.loads(line)
        if fields["type"] != "session":
            record: Record = ADAPTERS[fields["type"]].validate_python(fields)
            return record
        if fields["version"] > VERSION:
            raise RavenError(
                tr("{file} was written by a newer Raven. Upgrade to open it.", file=path)
            )
        return Header(str(fields["name"]), str(fields["workspace"]))
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
