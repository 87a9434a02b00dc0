"""Writes the home into an archive."""

import os
import stat
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import IO

from raven_backup import snapshots
from raven_backup.layout import Survey
from raven_backup.manifest import MANIFEST, PREFIX, VERSION, Manifest, Stored, check_size, is_backup
from raven_backup.redacting import Redactor
from raven_backup.seeking import PRIVATE_KEY
from raven_kernel import ConfigError

HEAD = 32 * 1024
MAX_JSON_BYTES = 1_000_000


def pack(home: Path, target: Path, secrets: bool) -> Manifest:
    """The archive appears whole or not at all."""
    survey = Survey(home, secrets)
    check_size(len(survey.files), sum(_sizes(home, survey.files)))
    handle, draft = tempfile.mkstemp(dir=target.parent, prefix=".", suffix=".tmp")
    try:
        with open(handle, "wb") as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                manifest = Packer(survey, archive, target.parent).pack()
            file.flush()
            os.fsync(handle)
        os.replace(draft, target)
    finally:
        Path(draft).unlink(missing_ok=True)
    return manifest


class Packer:
    def __init__(self, survey: Survey, archive: zipfile.ZipFile, scratch: Path) -> None:
        self._survey, self._archive, self._scratch = survey, archive, scratch
        self._redactor = None if survey.secrets else Redactor()
        self._settings: dict[str, bytes] = {}
        self._manifest = Manifest(
            version=VERSION,
            created=datetime.now().astimezone(),
            secrets=survey.secrets,
            left_out=survey.left_out,
            links=survey.links,
        )

    def pack(self) -> Manifest:
        home, manifest = self._survey.home, self._manifest
        if self._redactor:
            self._learn_secrets(self._redactor)
        for name in self._survey.files:
            if name in manifest.left_out or snapshots.is_side_file(home / name):
                continue
            try:
                file = (home / name).open("rb")
            except FileNotFoundError:
                continue  # a running Raven has removed it since the survey
            with file:
                if reason := self._add(name, file):
                    manifest.left_out[name] = reason
        self._archive.writestr(MANIFEST, manifest.model_dump_json(indent=1))
        return manifest

    def _learn_secrets(self, redactor: Redactor) -> None:
        for name in self._survey.files:
            path = self._survey.home / name
            # Besides config.toml: what --config may name, and copies such as config.toml.bak.
            if "/" not in name and ".toml" in name:
                try:
                    self._settings[name] = redactor.settings(path)
                except ConfigError:
                    self._manifest.left_out[name] = "unreadable"
            elif name.endswith(".json"):
                with suppress(FileNotFoundError), path.open("rb") as file:
                    redactor.learn_from_json(file.read(MAX_JSON_BYTES))
        self._manifest.blanks = redactor.blanks

    def _add(self, name: str, file: IO[bytes]) -> str | None:
        """Gives the reason if it is left out."""
        path, status, head = self._survey.home / name, os.fstat(file.fileno()), file.read(HEAD)
        if head.startswith(b"PK") and is_backup(path):
            return "backup"
        if self._redactor and PRIVATE_KEY.match(head):
            return "secret"
        if head.startswith(snapshots.SQLITE):
            with snapshots.copy_of_database(path, self._scratch) as copy:
                if self._has_secret(snapshots.chunks(copy), snapshots.cells(copy.name)):
                    return "secret"
                self._write(name, status, snapshots.chunks(copy))
        elif name in self._settings:
            self._write(name, status, self._masked(name, [self._settings[name]]))
        elif (appended := name.endswith(".jsonl")) or b"\0" not in head:
            self._write(name, status, self._masked(name, snapshots.chunks(file, appended)))
        elif self._has_secret(snapshots.chunks(file)):
            return "secret"
        else:
            self._write(name, status, snapshots.chunks(file))
        return None

    def _has_secret(self, *contents: Iterable[bytes]) -> bool:
        """For files that masking would break."""
        if not self._redactor:
            return False
        return any(self._redactor.seeker.finds(chunk) for each in contents for chunk in each)

    def _masked(self, name: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
        changed = False
        for chunk in chunks:
            yield (masked := self._redactor.seeker.mask(chunk) if self._redactor else chunk)
            changed |= masked != chunk
        if changed:
            self._manifest.masked.append(name)

    def _write(self, name: str, status: os.stat_result, chunks: Iterable[bytes]) -> None:
        with self._archive.open(PREFIX + name, "w", force_zip64=True) as member:
            member.writelines(chunks)
        self._manifest.files[name] = Stored(
            modified_ns=status.st_mtime_ns, executable=bool(status.st_mode & stat.S_IXUSR)
        )


def _sizes(home: Path, names: list[str]) -> Iterator[int]:
    for name in names:
        with suppress(FileNotFoundError):
            yield os.stat(f"{home}/{name}").st_size
