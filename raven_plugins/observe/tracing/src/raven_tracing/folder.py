"""Reads the traces of a home, and keeps its pins."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pydantic_core import from_json, to_json

from raven_kernel import ConfigError, RavenError, tr, write_private
from raven_tracing.layout import files_of, stem_of, traces_folder
from raven_tracing.payloads import Payloads
from raven_tracing.segment import FORMAT
from raven_tracing.traces import Trace, traces_of

SHORTEST_PREFIX = 4


class Folder:
    """`damaged` counts, by file, the lines that could not be read.

    `skipped` says why a search passed over a whole file.
    """

    def __init__(self, home: Path) -> None:
        self.home = home
        self.damaged: dict[Path, int] = {}
        self.skipped: dict[Path, str] = {}
        self._pins = traces_folder(home) / "pinned"

    def files(self, session: str | None = None) -> list[Path]:
        """The last written first."""
        times = {}
        for file in files_of(self.home, session):
            with suppress(FileNotFoundError):
                times[file] = file.stat().st_mtime_ns
        return sorted(times, key=lambda file: (file.parent.name, times[file]), reverse=True)

    def read(self, file: Path, holding: bytes = b"") -> list[Trace]:
        """A file without the bytes that it should be `holding` is not parsed."""
        try:
            content = file.read_bytes()
        except FileNotFoundError:
            return []
        except OSError as error:
            raise RavenError(
                tr("{file}: cannot read it: {why}.", file=file, why=error.strerror)
            ) from None
        if holding not in content:
            return []
        spans, data, damaged = [], {}, 0
        for line in filter(bytes.strip, content.split(b"\n")):
            try:
                match from_json(line):
                    case {"id": str(name), "data": payload}:
                        data[name] = payload
                    case {"trace_format": int(version)} if version > FORMAT:
                        text = tr(
                            "{file} was written by a newer Raven. Upgrade to open it.", file=file
                        )
                        raise RavenError(text)
                    case {"trace_format": _}:
                        pass
                    case span:
                        spans.append(span)
            except ValueError:
                damaged += 1
        traces = traces_of(spans, Payloads(data), file)
        if damaged := damaged + len(spans) - sum(len(trace.spans) for trace in traces):
            self.damaged[file] = damaged
        return traces

    def search(self, files: Iterable[Path], holding: bytes = b"") -> Iterator[Trace]:
        """Each file's traces, its newest first. A file that cannot be read hides no other."""
        for file in files:
            try:
                yield from reversed(self.read(file, holding))
            except RavenError as error:
                self.skipped[file] = str(error)

    def session(self, name: str) -> list[Trace]:
        """Its turns, oldest first."""
        found = [trace for file in self.files(name) for trace in self.read(file)]
        return sorted(found, key=lambda trace: trace.turn.start)

    def find(self, name: str) -> Trace:
        """By its id, or by a start of it that no other has. `last` is the newest root."""
        found: dict[str, Trace] = {}
        for trace in self._matching(name):
            if name in (trace.id, "last"):
                return trace
            found.setdefault(trace.id, trace)
        if len(found) > 1:
            ids = ", ".join(sorted(found)[:5])
            raise ConfigError(tr("Several traces begin with {name!r}: {ids}.", name=name, ids=ids))
        if not found and self.skipped:
            raise RavenError(next(iter(self.skipped.values())))
        if not found:
            raise ConfigError(tr("There is no trace {name!r}. See `raven trace list`.", name=name))
        return found.popitem()[1]

    def children(self, trace: Trace) -> list[Trace]:
        """The turns that it started, such as its subagents'."""
        since = trace.file.parent.name if trace.file else ""
        files = (file for file in self.files() if file.parent.name >= since)
        near = self.search(files, b'"parent":%b' % to_json(trace.id))
        return sorted((e for e in near if e.turn.parent == trace.id), key=lambda e: e.turn.start)

    def pin(self, trace: Trace) -> None:
        """Its file is not reclaimed while any trace in it is pinned."""
        assert trace.file
        entry = {"trace": trace.id, "file": f"{trace.file.parent.name}/{trace.file.name}"}
        write_private(self._pins / stem_of(trace.id), to_json(entry))

    def unpin(self, trace_id: str) -> None:
        (self._pins / stem_of(trace_id)).unlink(missing_ok=True)

    def pinned(self) -> dict[str, Path]:
        """Each pinned trace's file."""
        found = {}
        for pin in self._pins.glob("[!.]*"):
            with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
                entry = json.loads(pin.read_bytes())
                found[entry["trace"]] = self._pins.parent / entry["file"]
        return found

    def _matching(self, name: str) -> Iterator[Trace]:
        start = "" if name == "last" else name
        if start and not start.isprintable():
            return
        for trace in self.search(self.files(), b'"turn","trace":' + to_json(start)[:-1]):
            may_match = len(start) >= SHORTEST_PREFIX or (name == "last" and not trace.turn.parent)
            if trace.id == name or (may_match and trace.id.startswith(start)):
                yield trace
