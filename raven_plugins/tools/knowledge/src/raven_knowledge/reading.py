"""Gets the text of a file or a URL, with no secret left in it."""

import os
import re
from contextlib import suppress

import webencodings  # type: ignore[import-untyped]

from raven_kernel import REDACTOR, Raven, RavenError, Turn, tr, well_formed
from raven_knowledge.chunking import Part
from raven_knowledge.formats import CONVERTED
from raven_knowledge.worker import Worker
from raven_media import MAX_MEDIA_BYTES, is_image, is_pdf
from raven_secrets import PRIVATE_KEY, Redactor
from raven_web import GUARD

MAX_CHARACTERS = 10_000_000
PROSE = (".md", ".markdown", ".mdx", ".txt", ".text", ".rst")
WIDE_MARKS = (b"\xff\xfe", b"\xfe\xff")
STAND_IN = "[secret]"


class NoDocument(RavenError):
    """A picture, a program or the like, which is no news in a folder."""


def suffix_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def read_file(path: str) -> bytes:
    # It may have become a link or a pipe since it was listed.
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        start = file.read(8192) or b""
        is_binary = b"\0" in start and not start.startswith(WIDE_MARKS)
        if is_binary and suffix_of(path) not in (*CONVERTED, *PROSE):
            raise NoDocument(tr("it is not text, a web page, a PDF or an Office file"))
        if os.fstat(file.fileno()).st_size > MAX_MEDIA_BYTES:
            raise RavenError(tr("it is over {most:,} bytes; split it", most=MAX_MEDIA_BYTES))
        return start + (file.read(MAX_MEDIA_BYTES) or b"")


def decoded(content: bytes, suffix: str) -> list[Part]:
    with suppress(UnicodeError):
        if "\0" not in (text := webencodings.decode(content, "utf-8", "strict")[0]):
            return [Part(text, has_headings=suffix in PROSE)]
    raise RavenError(tr("it is not UTF-8 text; save it as UTF-8"))


async def fetched(url: str, turn: Turn, worker: Worker) -> list[Part]:
    from raven_web import download, is_html, text_of

    if not turn.raven.find(GUARD):
        raise RavenError(tr("a URL needs the web plugin: raven plugins enable web"))
    body, kind, charset = await download(url, turn)
    if is_image(body[:16]):
        return []
    text = text_of(body, kind, charset)
    if is_pdf(body) or text.startswith("{\\rtf") or "\0" in text[:8192]:
        return await worker.convert(body, "")
    if is_html(body, kind):  # the mark outranks whatever the page declares
        return await worker.convert(text.encode("utf-8-sig"), ".html")
    return [Part(text)]


def masked(text: str, raven: Raven) -> str:
    """The lines keep their numbers."""
    text = re.sub(PRIVATE_KEY, lambda key: STAND_IN + "\n" * key[0].count("\n"), well_formed(text))
    held = raven.find(REDACTOR)
    return Redactor().mask(held.mask(text) if held else text, STAND_IN)
