"""Builds the user's message from the arguments, piped input and attached files."""

import select
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from raven_kernel import ConfigError, Image, RavenError, tr
from raven_media import MAX_MEDIA_BYTES, is_image, is_pdf, load_image, pdf_text

MAX_PIPED_BYTES = 20_000_000
HINT_AFTER_SECONDS = 3


@dataclass(frozen=True)
class Prompt:
    text: str = ""
    images: tuple[Image, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.text.strip() or self.images)


def read_prompt(typed: str, files: Sequence[Path], piped: bool) -> Prompt:
    attached = [_attachment(file) for file in files]
    texts = [typed, _piped() if piped else "", *(e for e in attached if isinstance(e, str))]
    images = tuple(each for each in attached if isinstance(each, Image))
    return Prompt("\n\n".join(text for text in texts if text.strip()), images)


def _piped() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    if not select.select([sys.stdin], [], [], HINT_AFTER_SECONDS)[0]:
        click.echo(tr("Waiting for piped input. If there is none, add </dev/null."), err=True)
    content = sys.stdin.buffer.read(MAX_PIPED_BYTES + 1)
    if len(content) > MAX_PIPED_BYTES:
        text = tr(
            "Piped input may hold {most:,} bytes at most. "
            "Save it to a file in the workspace, which the agent can search and page through.",
            most=MAX_PIPED_BYTES,
        )
        raise ConfigError(text)
    try:
        return _text(content).rstrip("\r\n")
    except RavenError as error:
        raise ConfigError(tr("Cannot read the piped input: {why}.", why=error)) from None


def _attachment(file: Path) -> str | Image:
    try:
        with file.open("rb") as opened:
            content = opened.read(MAX_MEDIA_BYTES + 1)
        if len(content) > MAX_MEDIA_BYTES:
            raise RavenError(tr("it is larger than {most:,} bytes", most=MAX_MEDIA_BYTES))
        if is_image(content):
            return load_image(content)
        text = pdf_text(content) if is_pdf(content) else _text(content)
    except (OSError, RavenError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise ConfigError(tr("Cannot attach {file}: {why}.", file=file, why=reason)) from None
    return f"<attachment name={file.name!r}>\n{text.rstrip()}\n</attachment>"


def _text(content: bytes) -> str:
    try:
        if b"\0" not in content:
            return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        pass
    raise RavenError(
        tr("it is not UTF-8 text. Convert it first; only --attach takes images and PDFs")
    )
