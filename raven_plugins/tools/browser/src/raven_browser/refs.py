"""The refs of a window. None is given twice, so an old one cannot mean another page's element."""

import re
from itertools import count
from typing import NamedTuple

# An element's line: its role, its quoted name, its states, and a ref if it can be acted on.
ELEMENT = re.compile(
    r"""^( *- '?)(\w+(?: "(?:[^"\\\n]|\\.)*+"| /.*?/)?)((?: \[(?!ref=)[^\]\n]*+\])*+)"""
    r"(?: \[ref=(\w+)\])?",
    re.MULTILINE,
)


class Element(NamedTuple):
    playwright_ref: str
    label: str


class Refs:
    def __init__(self) -> None:
        self.elements: dict[str, Element] = {}
        self._numbers = count(1)

    def adopt(self, tree: str) -> str:
        """Puts our refs in place of Playwright's. An unchanged element keeps its ref."""
        before = {element: ref for ref, element in self.elements.items()}
        self.elements = {}

        def renumber(line: re.Match[str]) -> str:
            if not line[4]:
                return line[0]
            element = Element(line[4], line[2])
            ref = before.get(element) or f"e{next(self._numbers)}"
            self.elements[ref] = element
            return f"{line[1]}{line[2]}{line[3]} [ref={ref}]"

        return ELEMENT.sub(renumber, tree)
