"""Bytes to text: UTF-8, or what a byte order mark or the model says. Nothing is guessed."""

import codecs
import re
from collections.abc import Iterator
from io import RawIOBase
from typing import NamedTuple

from raven_files.jobs import Job
from raven_kernel import ToolError

# Most files end within the start, and a binary shows itself there.
START_BYTES = 32_768
CHUNK_BYTES = 1_048_576
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# Python's codecs of these names would add a mark of their own.
UNMARKED = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}
UNDECODED = re.compile("[\udc80-\udcff]")


class Encoding(NamedTuple):
    name: str = "utf-8"
    mark: bytes = b""

    def invalid(self, line: int | None = None) -> ToolError:
        return ToolError(
            f"{f'line {line}' if line else 'it'} is not valid {self.name.upper()}. Give the file's "
            "encoding as the `encoding` argument, such as gbk, shift_jis or cp1252; latin-1 takes "
            "any bytes"
        )

    def encode(self, text: str) -> bytes:
        try:
            return text.encode(self.name)
        except UnicodeEncodeError as error:
            raise ToolError(f"{self.name} has no {text[error.start]!r}") from None


def encoding_of(start: bytes, asked: str | None = None) -> Encoding:
    """The encoding of a file that starts with these bytes. A binary has none."""
    name = _codec(asked) if asked else "utf-8"
    if name.startswith("utf-"):
        for mark, marked in MARKS.items():
            if start.startswith(mark):
                return Encoding(marked, mark)
    if not asked and b"\0" in start[:START_BYTES]:
        raise ToolError(
            "it is a binary file. If it is text after all, give the `encoding` argument, "
            "such as utf-16"
        )
    return Encoding(UNMARKED.get(name, name))


def chunks(start: bytes, rest: RawIOBase, encoding: Encoding, job: Job) -> Iterator[str]:
    """A file's text, piece by piece. An invalid byte comes as a character that is `UNDECODED`."""
    decoder = codecs.getincrementaldecoder(encoding.name)("surrogateescape")
    try:
        yield decoder.decode(start[len(encoding.mark) :])
        while content := rest.read(CHUNK_BYTES):
            job.check()
            yield decoder.decode(content)
        yield decoder.decode(b"", final=True)
    except UnicodeError:
        raise encoding.invalid() from None


def _codec(asked: str) -> str:
    try:
        "a".encode(asked)  # also refuses the codecs that are not for text
        return codecs.lookup(asked).name
    except (LookupError, ValueError):
        raise ToolError(
            f"there is no encoding {asked[:50]!r}. Use a name such as utf-16, gbk or cp1252"
        ) from None
