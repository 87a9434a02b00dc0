"""A page's accessibility tree, with whole links and without what its password fields hold."""

import asyncio
import json
import re
from contextlib import suppress
from urllib.parse import urljoin

from playwright.async_api import Error, Page

from raven_browser.refs import ELEMENT

FIELD_MILLISECONDS = 5000
FIELD = re.compile(r" *- '?(textbox|searchbox|combobox)\b")
ADDRESS = re.compile(r"^( *)- /(url|baseURI): (.*)$")


async def read_tree(page: Page) -> str:
    lines = (await page.aria_snapshot(mode="ai")).replace(" [cursor=pointer]", "").split("\n")
    await _hide_passwords(lines, page)
    _complete_links(lines, str(await page.evaluate("document.baseURI")))
    return "\n".join(filter(None, lines))


async def _hide_passwords(lines: list[str], page: Page) -> None:
    async def hide(number: int, field: re.Match[str]) -> None:
        if await _may_be_password(field[4], page):
            lines[number] = f"{field[0]}: (hidden)"
            for child in range(number + 1, len(lines)):
                if _depth(lines[child]) <= _depth(field[0]):
                    break
                lines[child] = ""

    fields = ((n, ELEMENT.match(line)) for n, line in enumerate(lines) if FIELD.match(line))
    await asyncio.gather(*(hide(n, field) for n, field in fields if field))


async def _may_be_password(ref: str | None, page: Page) -> bool:
    """A field that has no ref, or has gone meanwhile, cannot be asked."""
    if ref:
        with suppress(Error):
            field = page.locator(f"aria-ref={ref}")
            kind = await field.get_attribute("type", timeout=FIELD_MILLISECONDS)
            return (kind or "").lower() == "password"
    return True


def _complete_links(lines: list[str], base: str) -> None:
    """A frame's first line gives the base for all that is as deep as that line."""
    bases = [(0, base)]
    for number, line in enumerate(lines):
        while line and _depth(line) < bases[-1][0]:
            bases.pop()
        if found := ADDRESS.match(line):
            with suppress(ValueError):
                url = json.loads(found[3]) if found[3].startswith('"') else found[3]
                if found[2] == "baseURI":
                    bases.append((len(found[1]), url))
                    lines[number] = ""
                else:
                    lines[number] = f"{found[1]}- /url: {urljoin(bases[-1][1], url)}"


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip(" "))
