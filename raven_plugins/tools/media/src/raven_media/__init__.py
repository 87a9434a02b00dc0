"""Turns images and PDFs into what a model can read. The libraries load at first use."""

import re
import zlib
from base64 import b64encode
from io import BytesIO
from typing import TYPE_CHECKING

from raven_kernel import Image, RavenError, tr

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

__all__ = ["MAX_MEDIA_BYTES", "is_image", "is_pdf", "load_image", "pdf_text"]

MAX_MEDIA_BYTES = 50_000_000
MAX_PIXELS = 80_000_000
MAX_PDF_PAGES = 2000
# Vendors scale larger images down or refuse them, and each later request carries them again.
MAX_SIDE = 1568
MAX_SENT_BYTES = 1_500_000
SENT_AS_THEY_ARE = ("PNG", "JPEG", "WEBP")
FORMATS = (*SENT_AS_THEY_ARE, "GIF", "BMP", "TIFF")
SIGNATURE = rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP|II\*\0|MM\0\*|BM.{4}\0{4}"


def is_image(start: bytes) -> bool:
    """By the first 16 bytes, since a file's name may mislead."""
    return re.match(SIGNATURE, start, re.DOTALL) is not None


def is_pdf(start: bytes) -> bool:
    return start.startswith(b"%PDF-")


def load_image(content: bytes) -> Image:
    """The image upright, and in a size and format that every vendor takes."""
    from PIL import Image as Pillow
    from PIL import UnidentifiedImageError

    content = _without_broken_extras(content)
    try:
        with Pillow.open(BytesIO(content), formats=FORMATS) as source:
            if source.width * source.height > MAX_PIXELS:
                raise ValueError(tr("it has more than {most:,} pixels", most=MAX_PIXELS))
            fits = max(source.size) <= MAX_SIDE and len(content) <= MAX_SENT_BYTES
            source.draft(None, (MAX_SIDE, MAX_SIDE))  # a JPEG decodes far quicker when scaled
            source.load()
            kind = source.format
            if not (fits and _is_plain(source)):
                flat = _flatten(source)
                for kind in ("JPEG",) if source.format in ("JPEG", "MPO") else ("PNG", "JPEG"):
                    flat.save(encoded := BytesIO(), kind, quality=85)
                    if len(content := encoded.getvalue()) <= MAX_SENT_BYTES:
                        break
    except UnidentifiedImageError:
        raise RavenError(tr("the image cannot be read (its header is damaged)")) from None
    except Exception as error:  # Pillow raises all kinds for a damaged file
        raise RavenError(tr("the image cannot be read ({why})", why=error)) from None
    return Image(f"image/{str(kind).lower()}", b64encode(content).decode())


def _without_broken_extras(image: bytes) -> bytes:
    """Viewers pass over a PNG's optional chunk if its checksum is wrong. Pillow refuses it."""
    if not image.startswith(b"\x89PNG"):
        return image
    kept, start = bytearray(image[:8]), 8
    while start < len(image):
        chunk = image[start : start + 12 + int.from_bytes(image[start : start + 4])]
        if chunk[4:5].isupper() or zlib.crc32(chunk[4:-4]).to_bytes(4) == chunk[-4:]:
            kept += chunk
        start += len(chunk)
    return bytes(kept)


def _is_plain(source: "Picture") -> bool:
    # Encoding afresh also drops a photo's EXIF and XMP data, which may say where it was taken.
    return (
        source.format in SENT_AS_THEY_ARE
        and source.mode in ("1", "L", "LA", "P", "RGB", "RGBA")
        and not (source.getexif() or "xmp" in source.info or getattr(source, "is_animated", False))
    )


def _flatten(source: "Picture") -> "Picture":
    """Upright, small enough, and on white."""
    from PIL import Image as Pillow
    from PIL import ImageOps

    picture = ImageOps.exif_transpose(source)
    if picture.mode.startswith("I;16"):  # converting would clip it to white, not scale it
        picture = picture.convert("I").point(lambda value: value / 257)
    picture = picture.convert("RGBA")
    picture.thumbnail((MAX_SIDE, MAX_SIDE))
    flat = Pillow.new("RGB", picture.size, "white")
    flat.paste(picture, mask=picture)
    return flat


def pdf_text(content: bytes) -> str:
    import logging

    from pypdf import PdfReader
    from pypdf.errors import FileNotDecryptedError

    # With no handler, pypdf's remarks on every flaw of a file would land on the user's terminal.
    if not (log := logging.getLogger("pypdf")).handlers:
        log.addHandler(logging.NullHandler())
    try:
        pages = PdfReader(BytesIO(content)).pages
        if len(pages) > MAX_PDF_PAGES:
            raise ValueError(tr("it has more than {most} pages", most=MAX_PDF_PAGES))
        texts = [page.extract_text().strip() for page in pages]
    except FileNotDecryptedError:
        raise RavenError(tr("the PDF needs a password; save a copy without one")) from None
    except Exception as error:  # pypdf raises all kinds for a damaged file
        raise RavenError(tr("the PDF cannot be read ({why})", why=error)) from None
    if not any(texts):
        raise RavenError(tr("the PDF holds no text; if it is a scan, give its pages as images"))
    return "\n\n".join(f"[page {number}]\n{text}" for number, text in enumerate(texts, 1))
