"""Reads another program's files, which may be in use, without changing them."""

import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from raven_importer.found import Chat, Fact, Transcript
from raven_importer.report import MISSHAPEN, Report
from raven_kernel import Json, RavenError, tr

MAX_TEXT_BYTES = 50_000_000
MAX_LINES_NAMED = 10
MAX_SKILL_DEPTH = 4


def read_text(path: Path) -> str:
    """A file that is not there is empty."""
    if not path.is_file():
        return ""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise RavenError(tr("It is larger than {most:,} bytes.", most=MAX_TEXT_BYTES))
    return path.read_text("utf-8-sig")


def read_json(path: Path) -> Json:
    return {**json.loads(read_text(path) or "{}")}


def take_each(
    name: object, lines: Iterable[str | bytes], take: Callable[[Json], object], report: Report
) -> None:
    """Hands over each line of JSON, and reports those that cannot be read or taken."""
    damaged = []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                take(json.loads(line))
        except MISSHAPEN:
            damaged.append(str(number))
    if damaged:
        numbers = ", ".join(damaged[:MAX_LINES_NAMED]) + "…" * (len(damaged) > MAX_LINES_NAMED)
        report.add(name, "failed", tr("Left out damaged lines: {numbers}.", numbers=numbers))


def query(path: Path, sql: str, *values: object) -> list[dict[str, Any]]:
    """Even a read-only connection would leave a log beside a database that has none."""
    path = path.resolve()
    in_use = any(os.path.exists(f"{path}-{log}") for log in ("wal", "journal"))
    address = f"{path.as_uri()}?{'mode=ro' if in_use else 'immutable=1'}"
    with closing(sqlite3.connect(address, uri=True)) as database:
        database.row_factory = sqlite3.Row
        database.text_factory = lambda content: content.decode(errors="replace")
        return [dict(row) for row in database.execute(sql, values)]


def facts_in(
    path: Path, parse: Callable[[str], Iterable[Fact]], report: Report
) -> Iterator[tuple[Path, list[Fact]]]:
    with report.trying(path):
        yield path, list(parse(read_text(path)))


def chat_in(path: Path, key: str, short_name: str, read: Callable[[], Transcript]) -> Chat:
    status = path.stat()
    return Chat(key, short_name, status.st_mtime, f"{status.st_size} {status.st_mtime_ns}", read)


def skills_under(folder: Path, depth: int = MAX_SKILL_DEPTH) -> Iterator[Path]:
    for child in sorted(folder.glob("[!.]*")):
        if os.path.isfile(child / "SKILL.md"):
            yield child
        elif depth > 1 and os.path.isdir(child):
            yield from skills_under(child, depth - 1)
