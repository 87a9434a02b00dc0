"""The list of sources: a text file, from which the index can always be made again."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import portalocker

from raven_kernel import ConfigError, open_private, tr, write_private

VERSION = "version 1"
HEADER = f"{VERSION}\n# private or shared, then a folder, a file or a URL\n"
LINE = re.compile(r"(private|shared)\s+((?:/|~/|https?://).*)")

Sources = dict[str, bool]
"""Whether each real path or URL is shared with guests and groups."""


def is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def source_named(name: str) -> str:
    if not name.strip() or re.search(r"[\r\n\0]|\s$", name):
        text = tr("{name!r} cannot be a source: give a folder, a file or a URL.", name=name)
        raise ConfigError(text)
    if is_url(name):
        return name[:5].lower() + name[5:].partition("#")[0]
    return os.path.realpath(os.path.expanduser(name))


def owner_of(path: str, sources: Sources) -> str | None:
    """The innermost source, so that a private one stays private within a shared one."""
    around = (each for each in sources if f"{path}/".startswith(f"{each.rstrip('/')}/"))
    return path if path in sources else max(around, key=len, default=None)


def read_sources(home: Path) -> Sources:
    file, sources = _file(home), {}
    try:
        lines = file.read_text("utf-8-sig", "surrogateescape").split("\n")
    except FileNotFoundError:
        return {}
    numbered = [(n, s) for n, line in enumerate(lines, 1) if (s := line.strip()) and s[0] != "#"]
    if numbered and numbered[0][1] != VERSION:
        text = tr(
            "{file} must begin with `{version}`. If a newer Raven wrote it, upgrade this one.",
            file=file,
            version=VERSION,
        )
        raise ConfigError(text)
    for number, line in numbered[1:]:
        if not (found := LINE.fullmatch(line)):
            text = tr(
                "{file}, line {number}: write `private` or `shared`, then a full path or a URL.",
                file=file,
                number=number,
            )
            raise ConfigError(text)
        source = found[2] if is_url(found[2]) else os.path.normpath(os.path.expanduser(found[2]))
        sources[source] = found[1] == "shared" and source not in sources
    return sources


@contextmanager
def editing_sources(home: Path) -> Iterator[Sources]:
    with open_private(home / "cache/knowledge/sources.lock", "ab") as lock:
        portalocker.lock(lock, portalocker.LOCK_EX)
        yield (sources := read_sources(home))
        lines = (f"{'shared' if shared else 'private'} {s}\n" for s, shared in sources.items())
        write_private(_file(home), (HEADER + "".join(lines)).encode("utf-8", "surrogateescape"))


def _file(home: Path) -> Path:
    return home / "knowledge/sources.txt"
