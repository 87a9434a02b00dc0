"""A bundle as one .tar.gz file. One that is read may be a stranger's, so nothing is unpacked."""

import gzip
import io
import re
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from raven_kernel import RavenError, open_private, tr, visible, write_private
from raven_trajectory.bundle import MANIFEST, Allowance, BadBundle, Bundle

FOLDER = "report"
BLOCK = tarfile.BLOCKSIZE
MAX_EXTENSION_BYTES = 16_384
# Text packs to a tenth or so, and a bomb to a thousandth.
MAX_RATIO, ALWAYS_ALLOWED_BYTES = 200, 20_000_000
# With these, `tar` would see other files than the plain headers name.
OVERRIDES = re.compile(rb" (path|linkpath|size|GNU\.sparse\.\w+)=")


def write_archive(bundle: Bundle, path: Path, replace: bool = False) -> None:
    """Its headers name no owner and no time."""
    packed = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w", format=tarfile.USTAR_FORMAT) as archive,
    ):
        for name, content in bundle.files().items():
            header = tarfile.TarInfo(f"{FOLDER}/{name}")
            header.size, header.mode = len(content), 0o600
            archive.addfile(header, io.BytesIO(content))
    try:
        if not replace:
            open_private(path, "xb").close()  # takes the name, or fails if it is taken
        try:
            write_private(path, packed.getvalue())
        except OSError:
            if not replace:
                path.unlink()
            raise
    except OSError as error:
        text = tr("{file}: cannot write it: {why}.", file=path, why=error.strerror)
        raise RavenError(text) from None


def read_archive(path: Path) -> Bundle:
    try:
        most = max(path.stat().st_size * MAX_RATIO, ALWAYS_ALLOWED_BYTES)
        if not path.is_file():
            raise _not_plain(str(path))
        with gzip.open(path) as stream:
            files = dict(_members(stream, most))
    except (gzip.BadGzipFile, EOFError, zlib.error, tarfile.TarError):
        raise BadBundle(tr("{file} is not a whole .tar.gz file.", file=path)) from None
    except OSError as error:
        text = tr("{file}: cannot read it: {why}.", file=path, why=error.strerror)
        raise BadBundle(text) from None
    tops = [name.parent for name in files if name.name == MANIFEST and len(name.parts) <= 2]
    if len(tops) != 1:
        raise BadBundle(tr("{file} is not a report: it needs one manifest.json.", file=path))
    inside = (name for name in files if name.is_relative_to(tops[0]))
    return Bundle.from_files({str(name.relative_to(tops[0])): files[name] for name in inside})


def _members(stream: gzip.GzipFile, most: int) -> Iterator[tuple[PurePosixPath, bytes]]:
    """Header by header, since `tarfile` would take in extended ones of any size before we saw."""
    allowance, seen = Allowance(), set[PurePosixPath]()
    while (block := stream.read(BLOCK)) != bytes(BLOCK):
        header = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
        name, shown = PurePosixPath(header.name), visible(header.name)
        extension = header.type in (tarfile.XHDTYPE, tarfile.XGLTYPE)
        plain = header.type in (tarfile.REGTYPE, tarfile.AREGTYPE)
        if header.size < 0 or not (plain or extension or (header.isdir() and not header.size)):
            raise _not_plain(shown)
        allowance.take(shown, header.size)
        if stream.tell() + header.size > most or (extension and header.size > MAX_EXTENSION_BYTES):
            raise BadBundle(tr("{name} unpacks to far more than any report does.", name=shown))
        content = stream.read(header.size)
        stream.read(-header.size % BLOCK)
        if extension:
            if OVERRIDES.search(content):
                raise BadBundle(tr("A member is sparse, or has a name that no report has."))
        elif name.is_absolute() or ".." in name.parts or "\\" in header.name:
            raise BadBundle(tr("{name} leads out of the archive.", name=shown))
        elif name in seen:
            raise BadBundle(tr("{name} is in the archive twice.", name=shown))
        else:
            seen.add(name)
            if plain:
                yield name, content
    # To the end, where gzip has its checksum.
    if stream.read(ALWAYS_ALLOWED_BYTES).strip(b"\0") or stream.read(1):
        raise tarfile.ReadError


def _not_plain(name: str) -> BadBundle:
    return BadBundle(tr("{name} is a link or a device, not a plain file.", name=name))
