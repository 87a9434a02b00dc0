"""Gets the text of a file or a URL, with no secret left in it."""

import os
import re
from contextlib import suppress

import webencodings  # type: ignore[import-untyped]

from raven_kernel import REDACTOR, Raven, RavenError, tr, well_formed
from raven_knowledge.chunking import Part
from raven_knowledge.formats import CONVERTED, pages
from raven_media import MAX_MEDIA_BYTES
from raven_secrets import PRIVATE_KEY, Redactor

MAX_CHARACTERS = 10_000_000
PROSE = (".md", ".markdown", ".mdx", ".txt", ".text", ".rst")
WIDE_MARKS = (b"\xff\xfe", b"\xfe\xff")
STAND_IN = "[secret]"
FETCHED = re.compile(r"(?s)<(untrusted-\w+)>[^\n]*\n(?:Redirected to \S+\n\n)?(.*)\n</\1>")
NOTHING_FETCHED = (
    *("The page has no text. It may need JavaScript.", "The answer is empty."),
    "The image is attached.",
)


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


async def fetched(url: str, raven: Raven) -> list[Part]:
    """Through `web_fetch`, so that its guard and the user's rules hold at every hop."""
    if "web_fetch" not in raven.tools.owners:
        raise RavenError(tr("a URL needs the web plugin: raven plugins enable web"))
    result = await raven.call_tool("web_fetch", url=url)
    if not (found := FETCHED.match(result)):
        raise RavenError(" ".join(FETCHED.sub(r"\2", result).removeprefix("Error: ").split())[:300])
    if found[2] in NOTHING_FETCHED:
        raise RavenError(tr("it holds no text"))
    return pages(found[2]) if found[2].startswith("[page 1]\n") else [Part(found[2])]


def masked(text: str, raven: Raven) -> str:
    """The lines keep their numbers."""
    text = re.sub(PRIVATE_KEY, lambda key: STAND_IN + "\n" * key[0].count("\n"), well_formed(text))
    held = raven.find(REDACTOR)
    return Redactor().mask(held.mask(text) if held else text, STAND_IN)
