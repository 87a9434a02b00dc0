"""A bundle: an attempt's spans with all that they name, in a folder that stands alone."""

import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from pydantic import AwareDatetime, BaseModel, ValidationError
from pydantic_core import from_json, to_json

from raven_kernel import Json, RavenError, open_private, tr
from raven_tracing import ModelSpan, Payloads, ToolSpan, Trace, traces_of

FORMAT = 1
MANIFEST = "manifest.json"
LINES = ("spans.jsonl", "verdicts.jsonl", "session.jsonl")
ARTIFACT = re.compile(r"artifacts/([0-9a-z]{1,64})\.json")
MAX_FILES = 200_000
MAX_FILE_BYTES = 200_000_000
MAX_BYTES = 1_000_000_000


class BadBundle(RavenError):
    pass


class Manifest(BaseModel):
    format_version: int = FORMAT
    attempt_id: str
    session_key: str
    time_range: tuple[AwareDatetime, AwareDatetime]
    counts: dict[str, int] = {}
    missing_artifacts: list[str] = []
    session_included: bool = False
    raven_version: str = ""


@dataclass
class Bundle:
    """`others` are further JSON files at its top, such as `redaction.json`, by name."""

    manifest: Manifest
    spans: list[Json]
    artifacts: dict[str, Any]
    verdicts: list[Json] = field(default_factory=list)
    session: list[Json] = field(default_factory=list)
    others: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def traces(self) -> list[Trace]:
        return traces_of(self.spans, Payloads(self.artifacts))

    @classmethod
    def of(
        cls,
        attempt_id: str,
        traces: Sequence[Trace],
        verdicts: Sequence[Json] = (),
        session: Sequence[Json] = (),
    ) -> Self:
        """A payload that is missing does not stop it; the manifest names it."""
        needed = [(ref, trace.payloads.data) for trace in traces for ref in sorted(trace.refs())]
        artifacts = {ref: data[ref] for ref, data in needed if ref in data}
        spans = [line for trace in traces for line in trace.lines]
        ends = (t.turn.start + timedelta(milliseconds=t.spans[-1].at) for t in traces)
        manifest = Manifest(
            attempt_id=attempt_id,
            session_key=traces[0].turn.session,
            time_range=(traces[0].turn.start, max(ends)),
            counts={
                "turns": len(traces),
                "spans": len(spans),
                "model_calls": sum(len(trace.of(ModelSpan)) for trace in traces),
                "tool_calls": sum(len(trace.of(ToolSpan)) for trace in traces),
                "artifacts": len(artifacts),
                "verdicts": len(verdicts),
            },
            missing_artifacts=sorted({ref for ref, _ in needed} - artifacts.keys()),
            session_included=bool(session),
            raven_version=version("raven-kernel"),
        )
        return cls(manifest, spans, artifacts, list(verdicts), list(session))

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            return cls.from_files(dict(_read_folder(folder)))
        except OSError as error:
            file = error.filename or folder
            text = tr("{file}: cannot read it: {why}.", file=file, why=error.strerror)
            raise BadBundle(text) from None

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        """By each one's path in the bundle."""
        spans, verdicts, session = (
            [_parsed(name, line) for line in files.get(name, b"").split(b"\n") if line.strip()]
            for name in LINES
        )
        named = {name: ARTIFACT.fullmatch(name) for name in files}
        artifacts = {found[1]: _parsed(name, files[name]) for name, found in named.items() if found}
        others = {n: _parsed(n, files[n]) for n in files if re.fullmatch(r"[\w-]+\.json", n)}
        return cls(
            _manifest(others.pop(MANIFEST, None)), spans, artifacts, verdicts, session, others
        )

    def files(self) -> dict[str, bytes]:
        whole = {MANIFEST: self.manifest, **self.others}
        files = {name: to_json(value, indent=2) + b"\n" for name, value in whole.items()}
        for name, lines in zip(LINES, (self.spans, self.verdicts, self.session), strict=True):
            if lines or name != "session.jsonl":
                files[name] = b"".join(to_json(line) + b"\n" for line in lines)
        for ref, data in self.artifacts.items():
            files[f"artifacts/{ref}.json"] = to_json(data) + b"\n"
        return files

    def write(self, folder: Path) -> None:
        """It appears whole or not at all, and replaces nothing but an empty folder."""
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            draft = Path(tempfile.mkdtemp(dir=folder.parent, prefix=".", suffix=".tmp"))
            try:
                for name, content in self.files().items():
                    with open_private(draft / name, "xb") as file:
                        file.write(content)
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
        except OSError as error:
            text = tr("{file}: cannot write it: {why}.", file=folder, why=error.strerror)
            raise RavenError(text) from None


class Allowance:
    """Counts what a bundle holds, and refuses before too much of it is read."""

    def __init__(self) -> None:
        self._files = self._bytes = 0

    def take(self, name: str, size: int) -> None:
        self._files, self._bytes = self._files + 1, self._bytes + size
        if size > MAX_FILE_BYTES or self._bytes > MAX_BYTES or self._files > MAX_FILES:
            raise BadBundle(
                tr(
                    "{name}: a bundle may hold {files:,} files, of {each:,} bytes each and "
                    "{total:,} in all.",
                    name=name,
                    files=MAX_FILES,
                    each=MAX_FILE_BYTES,
                    total=MAX_BYTES,
                )
            )


def _read_folder(folder: Path) -> Iterator[tuple[str, bytes]]:
    allowance, ahead = Allowance(), [""]
    if not os.path.lexists(folder / MANIFEST):
        raise BadBundle(tr("{folder} is not a bundle: it has no manifest.json.", folder=folder))
    while ahead:
        above = ahead.pop()
        for name in (above + each for each in os.listdir(folder / above)):
            status = os.lstat(folder / name)
            allowance.take(name, status.st_size)
            if stat.S_ISREG(status.st_mode):
                yield name, (folder / name).read_bytes()
            elif not stat.S_ISDIR(status.st_mode):
                raise BadBundle(tr("{name} is a link or a device, not a plain file.", name=name))
            elif name == "artifacts":
                ahead.append(f"{name}/")


def _parsed(name: str, content: bytes) -> Any:
    try:
        return from_json(content.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
    except ValueError as error:
        raise BadBundle(tr("{name} is not valid JSON: {error}.", name=name, error=error)) from None


def _manifest(fields: Any) -> Manifest:
    if (
        isinstance(fields, dict)
        and isinstance(n := fields.get("format_version"), int)
        and n > FORMAT
    ):
        raise BadBundle(tr("The bundle was made by a newer Raven. Upgrade to open it."))
    try:
        return Manifest.model_validate(fields)
    except ValidationError as failure:
        error = failure.errors()[0]
        where = ".".join(map(str, error["loc"]))
        raise BadBundle(f"{MANIFEST}: {where}: {error['msg']}.") from None
