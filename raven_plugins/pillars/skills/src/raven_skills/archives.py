"""Unpacks a stranger's zip."""

import os
import shutil
import stat
import zlib
from lzma import LZMAError
from pathlib import Path, PureWindowsPath
from zipfile import BadZipFile, ZipFile, ZipInfo

from raven_kernel import ConfigError, tr

MAX_BYTES = 256 * 2**20
MAX_ENTRIES = 20_000
MAX_LINK_BYTES = 4096
DAMAGE = (BadZipFile, zlib.error, LZMAError, OSError, EOFError, RuntimeError, ValueError)


def too_large() -> ConfigError:
    return ConfigError(tr("The source is too large. It may have 256 MiB in 20,000 files."))


def unpack(file: Path, folder: Path) -> None:
    """Links are made last, so nothing is written through one. The copy judges where they lead."""
    try:
        # macOS writes UTF-8 names without saying so, and zipfile would garble them.
        with ZipFile(file, metadata_encoding="utf-8") as archive:
            entries = archive.infolist()
            # zipfile never gives more of an entry than its stated size.
            if len(entries) > MAX_ENTRIES or sum(each.file_size for each in entries) > MAX_BYTES:
                raise too_large()
            folder.mkdir(parents=True)
            for entry in sorted(entries, key=_is_link):
                _extract(archive, entry, folder.resolve())
    except UnicodeDecodeError:
        text = tr("The zip has names that are not UTF-8. Unzip it, and install the folder.")
        raise ConfigError(text) from None
    except DAMAGE as error:
        raise ConfigError(tr("The zip cannot be unpacked: {why}", why=error)) from None


def _extract(archive: ZipFile, entry: ZipInfo, folder: Path) -> None:
    name = PureWindowsPath(entry.filename)  # takes both kinds of slash
    path = folder.joinpath(*name.parts)
    if name.anchor or ".." in name.parts or os.path.realpath(path) != str(path):
        raise ConfigError(tr("The path {path!r} leads out of the zip.", path=entry.filename))
    if entry.filename.endswith(("/", "\\")):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with archive.open(entry) as source:
        if _is_link(entry):
            path.symlink_to(os.fsdecode(source.read(MAX_LINK_BYTES)))
            return
        with path.open("xb") as target:
            shutil.copyfileobj(source, target)
    path.chmod(0o700 if entry.external_attr >> 16 & 0o100 else 0o600)


def _is_link(entry: ZipInfo) -> bool:
    return stat.S_ISLNK(entry.external_attr >> 16)
