"""Writes a whole file, in the conventions of the one that it replaces."""

import os

from raven_files import disk
from raven_files.decoding import START_BYTES, UNDECODED, Encoding, chunks, encoding_of
from raven_files.jobs import Job
from raven_kernel import ToolError


def write(real: str, content: str) -> str:
    """Says what it did."""
    with disk.lock(real):
        old = disk.writable(real) if os.path.lexists(real) else None
        encoding, before = _start_of(real) if old else (Encoding(), "")
        if _wants_crlf(before, content):
            content = content.replace("\r\n", "\n").replace("\n", "\r\n")
        if encoding.mark:
            content = content.removeprefix("\ufeff")
        encoded = encoding.mark + encoding.encode(content)
        disk.replace(real, encoded, old)
    recoded = ", in UTF-8, which it was not before" if UNDECODED.search(before) else ""
    return f"{len(encoded)} bytes{recoded}"


def _start_of(real: str) -> tuple[Encoding, str]:
    with disk.open_file(real) as file:
        start = file.read(START_BYTES)
        try:
            encoding = encoding_of(start)
            return encoding, next(chunks(start, file, encoding, Job()))
        except ToolError:  # a binary has no conventions
            return Encoding(), ""


def _wants_crlf(before: str, content: str) -> bool:
    crlf = before.count("\r\n")
    lf = before.count("\n") - crlf
    # Where both mix their endings, the content is taken to mean its own.
    return crlf > lf and not (lf and "\r\n" in content)
