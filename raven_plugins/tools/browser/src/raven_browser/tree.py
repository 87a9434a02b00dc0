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
    passwords: set[str] = set()

    async def hide(number: int, field: re.Match[str]) -> None:
        if (password := await _password(field[4], page)) is not None:
            passwords.add(" ".join(password.split()))
            lines[number] = f"{field[0]}: (hidden)"
            for child in range(number + 1, len(lines)):
                if _depth(lines[child]) <= _depth(field[0]):
                    break
                lines[child] = ""

    fields = ((n, ELEMENT.match(line)) for n, line in enumerate(lines) if FIELD.match(line))
    await asyncio.gather(*(hide(n, field) for n, field in fields if field))
    # A label that holds the field lends its value to the name of another element.
    for password in filter(None, passwords):
        quoted = re.escape(json.dumps(password, ensure_ascii=False)[1:-1]).replace("'", "''?")
        in_a_name = re.compile(rf'(?<=[" ]){quoted}(?=[" ])')
        for number, line in enumerate(lines):
            if in_a_name.search(line) and (found := ELEMENT.match(line)):
                name = in_a_name.sub("(hidden)", found[2])
                lines[number] = found[1] + name + line[found.end(2) :]


async def _password(ref: str | None, page: Page) -> str | None:
    """`None` for another kind of field. One that has no ref, or has gone, may be either."""
    if ref:
        with suppress(Error):
            field = page.locator(f"aria-ref={ref}")
            kind = await field.get_attribute("type", timeout=FIELD_MILLISECONDS)
            if (kind or "").lower() != "password":
                return None
            return await field.input_value(timeout=FIELD_MILLISECONDS)
    return ""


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
