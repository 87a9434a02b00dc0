"""An archive is a zip file of the home's files, with a manifest beside them."""

import zipfile
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from raven_kernel import RavenError, tr

VERSION = 1
MANIFEST = "raven-backup.json"
PREFIX = "home/"
MAX_FILES = 200_000
MAX_BYTES = 20 * 10**9
MAX_MANIFEST_BYTES = 100 * 10**6
# What zipfile raises on a damaged archive, besides the errors of zlib and of the system.
DAMAGE = (zipfile.BadZipFile, EOFError, ValueError, NotImplementedError, RuntimeError, KeyError)


class Versioned(BaseModel):
    version: int


class Stored(BaseModel):
    modified_ns: Annotated[int, Field(gt=-(2**63), lt=2**63)]
    executable: bool = False


class Blank(BaseModel):
    """A secret setting, and the variable that stands in its place."""

    file: str
    key: str
    variable: str


class Manifest(Versioned):
    created: datetime
    secrets: bool
    files: dict[str, Stored] = {}
    left_out: dict[str, str] = {}
    """For each path, a key of `layout.REASONS`."""
    masked: list[str] = []
    blanks: list[Blank] = []
    links: dict[str, str] = {}


def check_size(files: int, size: int) -> None:
    if files > MAX_FILES or size > MAX_BYTES:
        raise RavenError(
            tr(
                "A backup holds {most:,} files and {gigabytes} GB at most, and this one would be "
                "{files:,} files and {size:,} bytes. What can be fetched again belongs in cache/.",
                most=MAX_FILES,
                gigabytes=MAX_BYTES // 10**9,
                files=files,
                size=size,
            )
        )


def is_backup(path: Path) -> bool:
    with suppress(OSError, *DAMAGE), zipfile.ZipFile(path) as archive:
        return MANIFEST in archive.namelist()
    return False
