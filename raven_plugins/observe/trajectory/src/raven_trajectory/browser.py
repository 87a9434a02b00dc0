"""`raven trajectory` on a terminal: a list of attempts, each of which opens to its steps."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count

import click
from prompt_toolkit import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.layout import DynamicContainer, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.widgets import TextArea

from raven_kernel import RavenError, default_home, phrase, tr, visible
from raven_trajectory import keeping
from raven_trajectory.attempts import Attempts
from raven_trajectory.ledger import add_verdict
from raven_trajectory.listing import Row, row_of, rows
from raven_trajectory.shelf import plain_name
from raven_trajectory.transcript import transcript

VERDICT_KEYS = {"1": "pass", "2": "fail", "3": "infra"}
COMMAND_KEYS = {"s": "save", "r": "replay", "R": "report"}
MOVING = phrase("Enter open  / filter  Esc back  q quit")
ACTING = phrase("1 pass  2 fail  3 infra  p pin or unpin  s save  r replay  R report")
OTHER_LINES = 3


class Browser:
    """`run` gives a subcommand and an id when one is asked for, and may then be called again."""

    def __init__(self) -> None:
        self._source, self._read = rows(Attempts(default_home())), list[Row]()
        self._shown: list[Row] = []
        self._words, self._at, self._top, self._message = "", 0, 0, ""
        self._list = Window(FormattedTextControl(self._lines, focusable=True, show_cursor=False))
        self._steps = TextArea(read_only=True, get_line_prefix=lambda _, n: "  " * bool(n))
        self._filter = TextArea(prompt="/", multiline=False, accept_handler=self._apply_filter)
        self._open = self._typing = False
        status = Window(FormattedTextControl(lambda: visible(self._message)), height=1)
        body = HSplit(
            [
                DynamicContainer(lambda: self._steps if self._open else self._list),
                DynamicContainer(lambda: self._filter if self._typing else status),
                Window(
                    FormattedTextControl(f"{tr(MOVING)}\n{tr(ACTING)}"), height=2, style="reverse"
                ),
            ]
        )
        self._app: Application[tuple[str, str] | None] = Application(
            Layout(body), key_bindings=self._keys(), full_screen=True
        )
        self._app.ttimeoutlen = 0.05

    def run(self) -> tuple[str, str] | None:
        # Read here, so that a home that cannot be read is an ordinary error.
        self._move(0)
        return self._app.run()

    def refresh(self) -> None:
        if row := self._chosen():
            attempts = Attempts(default_home())
            attempt = attempts.find(row.id)
            vars(row).update(vars(row_of(attempts, attempt, set(attempts.folder.pinned()))))
            if self._open:
                position = self._steps.buffer.cursor_position
                self._steps.text = transcript(attempt.traces, attempts.verdicts(attempt))
                self._steps.buffer.cursor_position = position
            self._message = self._line(row) if self._open else ""

    def _keys(self) -> KeyBindings:
        keys, commanding = KeyBindings(), Condition(lambda: not self._typing)

        def bind(key: str, act: Callable[[], object], when: Condition = commanding) -> None:
            keys.add(key, filter=when, eager=True)(lambda event: self._try(act))

        in_list = has_focus(self._list)
        moves = {"up": -1, "k": -1, "down": 1, "j": 1, "home": -(10**9), "end": 10**9}
        for key, by in moves.items():
            bind(key, partial(self._move, by), in_list)
        bind("pageup", lambda: self._move(-self._height()), in_list)
        bind("pagedown", lambda: self._move(self._height()), in_list)
        bind("enter", self._open_steps, in_list)
        bind("/", self._start_filter, in_list)
        for key, verdict in VERDICT_KEYS.items():
            bind(key, partial(self._judge, verdict))
        for key, command in COMMAND_KEYS.items():
            bind(key, partial(self._leave_for, command))
        bind("p", self._toggle_pin)
        bind("q", self._quit)
        bind("c-c", self._quit, Condition(lambda: True))
        bind("escape", self._back, Condition(lambda: True))
        return keys

    def _try(self, act: Callable[[], object]) -> None:
        try:
            act()
        except RavenError as error:
            self._message = str(error)

    def _quit(self) -> None:
        self._app.exit()

    def _matching(self, wanted: int) -> list[Row]:
        """Reads on only until there are that many."""
        found = [row for row in self._read if row.mentions(self._words)]
        while len(found) < wanted and (row := next(self._source, None)):
            self._read.append(row)
            found += [row] if row.mentions(self._words) else []
        return found

    def _chosen(self) -> Row | None:
        return self._shown[self._at] if self._shown else None

    def _height(self) -> int:
        return max(self._app.output.get_size().rows - OTHER_LINES, 1)

    def _move(self, by: int) -> None:
        self._shown = self._matching(self._at + max(by, 0) + self._height())
        self._at = max(min(self._at + by, len(self._shown) - 1), 0)

    def _lines(self) -> StyleAndTextTuples:
        self._top = max(min(self._top, self._at), self._at - self._height() + 1)
        page = zip(count(self._top), self._shown[self._top : self._top + self._height()])
        lines: StyleAndTextTuples = [
            ("reverse", f"> {self._line(row)}\n")
            if n == self._at
            else ("", f"  {self._line(row)}\n")
            for n, row in page
        ]
        return lines or [("", tr("No attempts."))]

    def _line(self, row: Row) -> str:
        marks = " ".join(filter(None, [row.verdict.label if row.verdict else "", row.kept]))
        cells = row.id[:8], row.when[5:], f"{row.status:8}", marks and f"[{marks}]", row.request
        return visible(" ".join(filter(None, cells))).replace("\n", " ")

    def _open_steps(self) -> None:
        if self._chosen():
            self._open, self._steps.text = True, ""
            self._app.layout.focus(self._steps)
            self.refresh()

    def _start_filter(self) -> None:
        self._typing = True
        self._app.layout.focus(self._filter)

    def _apply_filter(self, typed: Buffer) -> bool:
        self._try(partial(self._show_list, typed.text))
        return False

    def _back(self) -> None:
        self._filter.text = ""
        self._show_list(self._words if self._open or self._typing else "")

    def _show_list(self, words: str) -> None:
        self._at = self._at if words == self._words else 0
        self._words, self._message = words, words and f"/{words}"
        self._open = self._typing = False
        self._app.layout.focus(self._list)
        self._move(0)

    def _judge(self, verdict: str) -> None:
        if row := self._chosen():
            add_verdict(default_home(), row.id, verdict, "user")
            self.refresh()

    def _toggle_pin(self) -> None:
        if row := self._chosen():
            attempts = Attempts(default_home())
            (keeping.unpin if row.pinned else keeping.pin)(attempts, attempts.find(row.id))
            self.refresh()

    def _leave_for(self, command: str) -> None:
        if row := self._chosen():
            self._app.exit(result=(command, row.id))


def browse(group: click.Group) -> None:
    """Subcommands run on the ordinary screen, where they may print at length and ask."""
    browser = Browser()
    while asked := browser.run():
        command, attempt_id = asked
        file = f"raven-report-{plain_name(attempt_id)}.tar.gz"
        arguments = [*(["--out", file] if command == "report" else []), "--", attempt_id]
        try:
            with suppress(SystemExit):
                group.commands[command].main(arguments, command, standalone_mode=False)
            browser.refresh()
        except (RavenError, click.ClickException, click.Abort) as error:
            click.echo(visible(str(error)), err=True)
        click.pause(tr("Press a key to go back."))
