"""A reply's Markdown, as a platform takes it. Whatever HTML it holds stays text."""

import re
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt


def to_html(markdown: str) -> str:
    """An image becomes a link: a client would fetch it unasked, from any address."""
    html: str = _parser().render(markdown)
    return html.strip()


def fenced(text: str) -> str:
    """A code block that the text cannot close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def escaped(text: str) -> str:
    """Markdown that shows as just this text."""
    return re.sub(r"[\\`*\[<~&]|(?<![^\W_])_|_(?![^\W_])|(?m:^[#>])", r"\\\g<0>", text)


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False, "breaks": True})
    return parser.enable(["table", "strikethrough"]).disable("image")
