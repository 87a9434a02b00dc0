"""Reads an archive from end to end, and refuses it if anything about it is wrong."""

import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from raven_backup.layout import LOCAL, MAX_DEPTH
from raven_backup.manifest import (
    DAMAGE,
    MANIFEST,
    MAX_MANIFEST_BYTES,
    PREFIX,
    VERSION,
    Manifest,
    Versioned,
    check_size,
)
from raven_kernel import ConfigError, RavenError, tr

# With any other method, zipfile unpacks without a limit.
METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


@contextmanager
def checked(path: Path) -> Iterator[tuple[zipfile.ZipFile, Manifest]]:
    if not path.is_file():
        raise ConfigError(tr("There is no file {file}.", file=path))
    with path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            manifest = _check(archive, path)
        except (*DAMAGE, zlib.error, OSError):
            text = tr("{file} is damaged, or is not a backup of Raven.", file=path)
            raise RavenError(f"{text} {tr('Nothing was changed.')}") from None
        with archive:
            yield archive, manifest


def _check(archive: zipfile.ZipFile, path: Path) -> Manifest:
    members = [each for each in archive.infolist() if each.filename != MANIFEST]
    own = archive.getinfo(MANIFEST)
    if own.file_size > MAX_MANIFEST_BYTES or own.compress_type not in METHODS:
        raise ValueError("Raven writes no such manifest")
    with archive.open(own) as file:
        content = file.read(own.file_size)
    if Versioned.model_validate_json(content).version > VERSION:
        raise RavenError(tr("{file} was written by a newer Raven. Upgrade to use it.", file=path))
    manifest = Manifest.model_validate_json(content)
    check_size(len(members), sum(each.file_size for each in members))
    for member in members:
        if why := _objection(member):
            text = tr(
                "{file} is refused: {name!r} {why}.", file=path, name=member.filename, why=why
            )
            raise RavenError(f"{text} {tr('Nothing was changed.')}")
    if sorted(each.filename for each in members) != sorted(PREFIX + n for n in manifest.files):
        raise ValueError("the manifest lists other files")
    if archive.testzip():
        raise ValueError("a checksum is wrong")
    return manifest


def _objection(member: zipfile.ZipInfo) -> str | None:
    parts = member.filename.removeprefix(PREFIX).split("/")
    if not member.filename.startswith(PREFIX) or {"", ".", ".."} & set(parts):
        return tr("is not a path inside the home")
    if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG):
        return tr("is a link or a special file")
    if (
        parts[0].casefold() in LOCAL
        or len(parts) > MAX_DEPTH
        or member.compress_type not in METHODS
    ):
        return tr("is nothing that a backup holds")
    return None
