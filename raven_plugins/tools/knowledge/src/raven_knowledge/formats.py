"""Turns a PDF, a web page or an Office file into parts of text. It runs in the worker."""

import re
from collections.abc import Iterable, Iterator
from io import BytesIO
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

from raven_kernel import RavenError, tr
from raven_knowledge.chunking import Part
from raven_media import is_pdf, pdf_text

HTML = (".html", ".htm", ".xhtml")
OFFICE = (
    *(".docx", ".docm", ".doc", ".odt", ".rtf", ".epub"),
    *(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".pptx", ".ppt", ".odp"),
)
BLOCKS = re.compile(
    "title|p|div|[bht]r|li|d[dt]|(fig)?caption|option|blockquote"
    "|section|article|main|aside|header|footer|summary|address"
)
CONVERTED = (".pdf", *HTML, *OFFICE)
MAX_UNPACKED_BYTES = 300_000_000


def convert(content: bytes, suffix: str) -> list[Part]:
    if suffix == ".pdf" or is_pdf(content):
        return _pages(pdf_text(content))
    if suffix in HTML:
        return [Part(_html(content))]
    if not is_zipfile(BytesIO(content)):
        return [Part(_office(content))]
    with ZipFile(BytesIO(content)) as archive:
        if sum(each.file_size for each in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise RavenError(tr("it unpacks to over {most:,} bytes", most=MAX_UNPACKED_BYTES))
        if "ppt/presentation.xml" in archive.namelist():
            return list(_slides(content))
        if "xl/workbook.xml" in archive.namelist():
            return list(_sheets(_office(content), archive.read("xl/workbook.xml")))
    return [Part(_office(content))]


def _pages(text: str) -> list[Part]:
    """Of what `pdf_text` gives."""
    _, *found = re.split(r"(?:\A|\n\n)\[(page \d+)\]\n", text)
    return [Part(page, label, False) for label, page in zip(found[::2], found[1::2], strict=True)]


def _html(content: bytes) -> str:
    """All but its menus: a search for the article would lose parts of a document."""
    from lxml import html  # type: ignore[import-untyped]

    from raven_web import text_of

    try:
        text = text_of(content, "text/html", None, "strict")
    except UnicodeError:
        raise RavenError(tr("it is not UTF-8 text; save it as UTF-8")) from None
    # Tags that are never closed nest, and past its depth the parser drops the rest of the page.
    parser = html.HTMLParser(encoding="utf-8", huge_tree=True)
    tree = html.etree.fromstring(text.encode(), parser)
    if any("depth" in each.message for each in parser.error_log.filter_from_fatals()):
        raise RavenError(tr("its tags nest too deeply; print it to PDF"))
    if tree is None:
        return ""
    for unseen in tree.xpath("//script | //style | //template | //nav | //svg"):
        unseen.drop_tree()
    return re.sub(r"\n\s*\n ?", "\n\n", _flow(tree)).strip()


def _flow(element: Any) -> str:
    if element.tag == "pre":
        return f"\n````\n{element.text_content()}\n````\n"
    pieces = [re.sub(r"\s+", " ", element.text or "")]
    for child in element:
        pieces += (
            _flow(child) if isinstance(child.tag, str) else "",
            re.sub(r"\s+", " ", child.tail or ""),
        )
    text = "".join(pieces)
    if re.fullmatch("h[1-6]", element.tag) and (name := " ".join(text.split()).strip("#¶ ")):
        return f"\n\n{'#' * int(element.tag[1])} {name}\n\n"
    if element.tag in ("td", "th"):
        return f"| {' '.join(text.split())} "
    return f"\n{text.strip()}\n" if BLOCKS.fullmatch(element.tag) else text


def _office(content: bytes) -> str:
    import anydoc

    try:
        return anydoc.to_markdown_bytes(content)
    except anydoc.UnsupportedError:
        raise RavenError(tr("it is damaged, or not the kind of file that its name says")) from None
    except anydoc.EncryptedError:
        raise RavenError(tr("it needs a password; save a copy without one")) from None


def _sheets(text: str, workbook: bytes) -> Iterator[Part]:
    """The converter heads each sheet with its name, unless only one is shown."""
    lone, *found = re.split(r"(?m)^## (.*)\n", text)
    if lone.strip():
        sheets = ElementTree.fromstring(workbook).iterfind(".//{*}sheet")
        shown = [each.get("name") for each in sheets if each.get("state", "visible") == "visible"]
        yield Part(lone, f"sheet {shown[0]}" if len(shown) == 1 else "", False)
    for name, table in zip(found[::2], found[1::2], strict=True):
        yield Part(table, f"sheet {name}", False)


def _slides(content: bytes) -> Iterator[Part]:
    """The converter of the other formats does not say where a slide ends."""
    from pptx import Presentation

    for number, slide in enumerate(Presentation(BytesIO(content)).slides, 1):
        title = slide.shapes.title
        texts = list(_shapes(each for each in slide.shapes if each != title))
        if title is not None and title.text.strip():
            texts.insert(0, f"# {' '.join(title.text.split())}")
        if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame):
            texts.append(notes.text)
        yield Part("\n\n".join(texts).replace("\v", "\n"), f"slide {number}")


def _shapes(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in shapes:
        if shape.has_text_frame:
            yield shape.text_frame.text
        elif getattr(shape, "has_table", False):
            yield "\n".join(" | ".join(cell.text for cell in row.cells) for row in shape.table.rows)
        else:
            yield from _shapes(getattr(shape, "shapes", ()))
