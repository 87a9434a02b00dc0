"""Output for a person at a terminal: the answer as Markdown, while it streams."""

import asyncio
import time
from itertools import chain
from typing import TextIO

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.markdown import Markdown, TableElement
from rich.segment import Segment, Segments
from rich.spinner import Spinner
from rich.table import Table

from raven_kernel import (
    Event,
    MessageAdded,
    ModelStarted,
    ReasoningDelta,
    Reply,
    TextDelta,
    Turn,
    TurnEnded,
    visible,
)
from raven_terminal.screen import Screen

FRAMES_A_SECOND = 12
# With these rules on, text such as List<int>, a list of sources or an image's path would vanish.
PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
PARSER.disable(["reference", "image"])


class MarkdownScreen(Screen):
    """Finished blocks are printed for good. Only the last one is redrawn as it grows."""

    def __init__(self, out: TextIO) -> None:
        super().__init__(out)
        self._console = Console(file=out, highlight=False)
        self._live: Live | None = None
        self._spinner = Spinner("dots", style="dim")
        self._draft = ""
        self._streamed = ""

    def watch(self, event: Event, turn: Turn | None) -> None:
        match event:
            case ModelStarted():
                self._draft = self._streamed = ""
                self._spinner.update(text="")
                self._animate()
            case ReasoningDelta():
                self._spinner.update(text="thinking")
            case TextDelta(text):
                self._draft += text
                self._streamed += text
                self._animate()
            case MessageAdded() | TurnEnded():
                self.pause()
        super().watch(event, turn)

    def remark(self, text: str) -> None:
        self._stop()
        super().remark(text)

    def pause(self) -> None:
        self._stop()
        self._print(self._draft)
        self._draft = ""

    def answer(self, reply: Reply) -> None:
        """Print what `after_send` added, or all of the reply if it is not what was streamed."""
        self.pause()
        if reply.text.strip() != self._streamed.strip():
            self._print(reply.text.removeprefix(self._streamed))
        self._streamed = ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if not self._draft.strip():
            yield self._spinner
            return
        lines = console.render_lines(_markdown(self._draft), options, pad=False, new_lines=True)
        yield from (segment for line in lines[2 - console.height :] for segment in line)

    def _animate(self) -> None:
        if self._live is None:
            self._live = Live(
                self,
                console=self._console,
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
            self._draw(self._live)

    def _draw(self, live: Live) -> None:
        """On the event loop: Live's own thread races with printing, and erases finished lines."""
        if live is self._live:
            began = time.monotonic()
            self._settle()
            live.refresh()
            # A long block is drawn less often, so that drawing never starves the stream.
            pause = max(1 / FRAMES_A_SECOND, 4 * (time.monotonic() - began))
            asyncio.get_running_loop().call_later(pause, self._draw, live)

    def _stop(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _settle(self) -> None:
        # Whole lines only: half of one may look like the start of another block.
        lines = self._draft.replace("\r\n", "\n").split("\n")
        tokens = PARSER.parse(visible("\n".join(lines[:-1])))
        starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
        if len(starts) > 1:
            self._draft = "\n".join(lines[starts[-1] :])
            self._print("\n".join(lines[: starts[-1]]))

    def _print(self, text: str) -> None:
        if text.strip():
            lines = self._console.render_lines(_markdown(text), pad=False, new_lines=True)
            # Lists and tables bring blank lines of their own.
            shown = [index for index, line in enumerate(lines) if _shows(line)]
            block = lines[shown[0] : shown[-1] + 1] if shown else []
            self._console.print(Segments([*chain.from_iterable(block), Segment.line()]))


def _shows(line: list[Segment]) -> bool:
    return any(each.text.strip() or (each.style and each.style.bgcolor) for each in line)


class _WholeTable(TableElement):
    """Wraps a long cell, which Rich would cut short."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"
            yield table


def _markdown(text: str) -> Markdown:
    markdown = Markdown("", hyperlinks=False)
    markdown.elements = {**Markdown.elements, "table_open": _WholeTable}  # type: ignore[misc]
    markdown.parsed = PARSER.parse(visible(text.replace("\r\n", "\n")))
    for token in markdown.parsed:
        for child in token.children or ():
            # A model's line breaks are meant, as in a poem or a list of names.
            child.type = "hardbreak" if child.type == "softbreak" else child.type
            # The parser has turned &#27; and the like into the characters themselves.
            child.content = visible(child.content)
    return markdown
