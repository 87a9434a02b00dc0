"""Reads a page of text, an image or a PDF."""

import os
import stat
from collections.abc import Iterable
from functools import lru_cache

from raven_files.decoding import START_BYTES, UNDECODED, Encoding, chunks, encoding_of
from raven_files.disk import open_file, regular
from raven_files.jobs import Job
from raven_files.paging import Span, page
from raven_kernel import ToolError, ToolResult, in_thread, well_formed
from raven_media import MAX_MEDIA_BYTES, is_image, is_pdf, load_image, pdf_text

# Up to this size, reading a file takes less time than starting a thread.
SMALL_BYTES = 131_072


async def read(real: str, span: Span, asked: str | None) -> ToolResult:
    with Job() as job:
        if _is_small(real) and (result := _read_text(real, span, asked, job)):
            return result
        return await in_thread(_read_any, real, span, asked, job)


def _is_small(real: str) -> bool:
    try:
        status = os.lstat(real)
    except OSError:
        return False
    # The files under /proc claim to be empty, whatever they hold.
    return stat.S_ISREG(status.st_mode) and 0 < status.st_size <= SMALL_BYTES


def _read_any(real: str, span: Span, asked: str | None, job: Job) -> ToolResult:
    size = regular(real).st_size
    if result := _read_text(real, span, asked, job):
        return result
    if size > MAX_MEDIA_BYTES:
        raise ToolError(f"an image or PDF may hold {MAX_MEDIA_BYTES:,} bytes at most")
    with open_file(real) as file:
        content = file.readall()
    if is_image(content):
        return ToolResult("The image is attached.", images=(load_image(content),))
    return _paged([_pdf_text(content)], span, Encoding())


def _read_text(real: str, span: Span, asked: str | None, job: Job) -> ToolResult | None:
    """`None` for an image or a PDF."""
    with open_file(real) as file:
        start = file.read(START_BYTES) or b""
        if not asked and (is_image(start) or is_pdf(start)):
            return None
        encoding = encoding_of(start, asked)
        return _paged(chunks(start, file, encoding, job), span, encoding)


def _paged(pieces: Iterable[str], span: Span, encoding: Encoding) -> ToolResult:
    text, note = page(pieces, span)
    if not text.isascii() and (invalid := UNDECODED.search(text)):
        raise encoding.invalid(span.line + text.count("\n", 0, invalid.start()))
    return ToolResult(text + note or "[The file is empty]")


@lru_cache(maxsize=1)
def _pdf_text(content: bytes) -> str:
    """Kept for the next page, since a long PDF takes seconds."""
    return well_formed(pdf_text(content))
