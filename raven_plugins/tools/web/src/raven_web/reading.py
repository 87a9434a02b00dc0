"""Turns an answer's bytes into what a model can read."""

import re
import warnings
from contextlib import suppress
from urllib.parse import urljoin

import webencodings  # type: ignore[import-untyped]

from raven_kernel import Image, ToolError
from raven_media import is_image, is_pdf, load_image, pdf_text

MAX_HTML_CHARACTERS = 8_000_000
# Past this, the search for an article takes longer than it is worth.
MAX_ARTICLE_ELEMENTS = 50_000
MAX_LISTED_LINKS = 100
HTML = ("text/html", "application/xhtml+xml")
DECLARED = rb"""(?i)<(?:meta[^<>]{0,200}?charset|\?xml[^<>]{0,200}?encoding)\s*=\s*["']?([\w-]+)"""


def read(body: bytes, kind: str, charset: str | None, url: str) -> str | Image:
    if is_pdf(body):
        return pdf_text(body)
    if is_image(body[:16]):
        return load_image(body)
    text = text_of(body, kind, charset)
    if is_html(body, kind):
        return _page(text, url) or "The page has no text. It may need JavaScript."
    if "\0" in text[:8000]:
        raise ToolError(f"It is not text, a PDF or an image, but {kind[:80] or 'binary data'}.")
    return text or "The answer is empty."


def is_html(body: bytes, kind: str) -> bool:
    return kind in HTML or (not kind and body.lstrip()[:1] == b"<")


def text_of(body: bytes, kind: str, charset: str | None, errors: str = "replace") -> str:
    """By its byte order mark, or else the charset given, the one that it declares, or UTF-8."""
    may_declare = is_html(body, kind) or "xml" in kind
    if not charset and may_declare and (found := re.search(DECLARED, body[:4096])):
        # What could be read as ASCII is not UTF-16, whatever it says.
        charset = found[1].decode().lower().replace("utf-16", "utf-8")
    text: str = webencodings.decode(body, webencodings.lookup(charset or "") or "utf-8", errors)[0]
    return text


def _page(html: str, url: str) -> str:
    if len(html) > MAX_HTML_CHARACTERS:
        raise ToolError(f"The page is over {MAX_HTML_CHARACTERS:,} characters of HTML.")
    # urllib3 says this when trafilatura is imported. Neither connects anywhere for us.
    warnings.filterwarnings("ignore", "SOCKS support in urllib3")
    import trafilatura

    # A fragment is refused unless it looks like a document.
    tree = trafilatura.load_html(html)
    if (
        tree is None
        and (tree := trafilatura.load_html(f"<html><body>{html}</body></html>")) is None
    ):
        return ""
    for base in tree.xpath("//base/@href")[:1]:
        with suppress(ValueError):
            url = urljoin(url, base)
    links = {}
    for link in tree.iterfind(".//a[@href]"):
        with suppress(ValueError):
            link.set("href", target := urljoin(url, link.get("href").strip()))
            if target.startswith("http") and (label := " ".join(link.text_content().split())):
                links[target] = f"- [{label[:100]}]({target})"
    for unseen in tree.xpath("//script | //style | //template"):
        unseen.drop_tree()
    title = " ".join((tree.findtext(".//title") or "").split())
    article = None
    if tree.xpath("count(//*)") <= MAX_ARTICLE_ELEMENTS:
        article = trafilatura.extract(tree, url=url, output_format="markdown", include_links=True)
    text = article or trafilatura.html2txt(tree) or trafilatura.html2txt(tree, clean=False)
    if links and "](" not in text:  # an index, whose links trafilatura takes for a menu
        text += "\n\nLinks:\n" + "\n".join([*links.values()][:MAX_LISTED_LINKS])
    return f"Title: {title}\n\n{text}" if text and title not in text[:300] else text
