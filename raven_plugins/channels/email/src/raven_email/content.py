"""A mail's words and files."""

import mimetypes
import re
from collections.abc import Collection, Iterator
from email import policy
from email.message import EmailMessage, MIMEPart
from email.parser import BytesParser
from typing import Any

import webencodings  # type: ignore[import-untyped]
from markdownify import markdownify

from raven_channels import Attachment
from raven_email.quoting import FORWARD_SUBJECT, fresh_text

MOST_HTML = 1_000_000
SEALS = ("application/pgp-signature", "application/pkcs7-signature")


def read_content(
    raw: bytes, subject: str, known: bool, parties: Collection[str] = ()
) -> tuple[str, tuple[Attachment, ...]]:
    """`known` says that the mail belongs to a thread which Raven has."""
    parts = list(_leaves(BytesParser(EmailMessage, policy=policy.default).parsebytes(raw)))
    files = tuple(_attachment(each) for each in parts if not _is_words(each))
    forwards = bool(FORWARD_SUBJECT.match(subject))
    text = fresh_text(
        "\n".join(_words(each) for each in parts if _is_words(each)),
        answers_raven=known and not forwards,
        forwards=forwards and not any(each.get_content_maintype() == "message" for each in parts),
        parties=parties,
    )
    if subject and not known and not text.startswith("/"):
        # Only a subject that the sender has made up is in the sender's words.
        borrowed = forwards or re.match(r"(?i)(re|aw|回复) ?[:：]", subject)
        title = f"> Subject: {subject}" if borrowed else f"Subject: {subject}"
        text = f"{title}\n\n{text}".strip() if text or borrowed else subject
    return text, files


def _leaves(part: MIMEPart) -> Iterator[MIMEPart]:
    if part.get_content_maintype() != "multipart":
        if part.get_content_type() not in SEALS:
            yield part
        return
    branches = [list(_leaves(each)) for each in part.iter_parts()]
    if part.get_content_subtype() == "alternative":
        # The plainest that says anything has the words. Files may be in a richer one alone.
        said = ([each for each in branch if _says_something(each)] for branch in branches)
        yield from next(filter(None, said), [])
        branches = [[each for each in branch if not _is_words(each)] for branch in branches]
    for branch in branches:
        yield from branch


def _is_words(part: MIMEPart) -> bool:
    is_text = part.get_content_type() in ("text/plain", "text/html")
    return is_text and not part.is_attachment() and not part.get_filename()


def _says_something(part: MIMEPart) -> bool:
    return _is_words(part) and bool(_bytes(part).strip())


def _words(part: MIMEPart) -> str:
    # Mail programs mean by a label what browsers do: gb2312 is GBK, and latin-1 is Windows-1252.
    encoding = webencodings.lookup(part.get_content_charset("utf-8")) or webencodings.UTF8
    text: str = webencodings.decode(_bytes(part), encoding)[0]
    if part.get_content_subtype() == "html":
        plain: dict[str, Any] = {"escape_asterisks": False, "escape_underscores": False}
        return markdownify(text[:MOST_HTML], strip=["b", "strong", "img"], **plain)
    return text


def _attachment(part: MIMEPart) -> Attachment:
    ending = mimetypes.guess_extension(part.get_content_type()) or ""
    return Attachment.of(part.get_filename() or f"attachment{ending}", _bytes(part))


def _bytes(part: MIMEPart) -> bytes:
    if part.is_multipart():
        return b"".join(each.as_bytes() for each in part.get_payload() if not isinstance(each, str))
    content = part.get_payload(decode=True)
    return content if isinstance(content, bytes) else b""
