"""Holds what a run left behind against a task's checks."""

import os
import re
import shutil
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from raven_evals.asking import RUBRIC, ask, case_of, masked
from raven_evals.endings import Finding
from raven_evals.settings import Settings
from raven_evals.suite import Check
from raven_kernel import (
    EXECUTOR,
    Event,
    Json,
    Message,
    Raven,
    RavenError,
    Reply,
    ToolFinished,
    Turn,
    shorten,
    tr,
)

MAX_FILE_BYTES = 10_000_000
RUBRIC_SECONDS = 120
SHOWN = 200
PASS = Finding("pass")
# How `exec` ends the output of a command that did run.
RAN = re.compile(r"(?m)^\[(exit code -?\d+|timed out after)")


@dataclass
class Checker:
    """`options` are the person's own, so that every variant is held to the same measure."""

    raven: Raven
    replies: list[Reply]
    messages: list[Message]
    options: Json
    judge: str | None
    trust: bool

    @property
    def workspace(self) -> Path:
        return self.raven.workspace

    async def check(self, check: Check) -> Finding:
        if check.command:
            return await self._command(check.command)
        if pattern := check.called or check.not_called:
            calls = [call for reply in self.replies for call in reply.tool_calls]
            # A call that was refused does not count as made, but does count as tried.
            counted = (c for c in calls if check.not_called or c.status in ("ok", "error"))
            made = any(fnmatchcase(call.name, pattern) for call in counted)
            names = ", ".join(dict.fromkeys(f"{c.name} ({c.status})" for c in calls)) or "-"
            return _expect(made == bool(check.called), tr("calls: {names}", names=names))
        if check.no_file:
            return _expect(not os.path.lexists(self.workspace / check.no_file), tr("it exists"))
        text = self.replies[-1].text
        if check.file:
            path = Path(os.path.realpath(self.workspace / check.file))
            if not (path.is_relative_to(self.workspace) and os.path.isfile(path)):
                return Finding("fail", tr("the workspace has no such file"))
            if check.model_fields_set == {"file"}:
                return PASS
            if path.stat().st_size > MAX_FILE_BYTES:
                return Finding("fail", tr("it is over {most:,} bytes", most=MAX_FILE_BYTES))
            text = path.read_text("utf-8-sig", "replace")
        if check.rubric:
            return await self._rubric(check.rubric, {"file": text} if check.file else {})
        shown = shorten(masked(self.raven, text), SHOWN)
        return _expect(_holds(check, text), tr("found {text!r}", text=shown))

    async def _command(self, line: str) -> Finding:
        """Through the `exec` tool, so that the executor, the places and the user's denies hold."""
        finished: list[ToolFinished] = []

        def watch(event: Event, turn: Turn | None) -> None:
            if turn and isinstance(event, ToolFinished):
                finished.append(event)
                shutil.rmtree(turn.output_folder, ignore_errors=True)

        switches = Raven(**self.options).config.switches("shell")
        if switches and not switches.enabled:
            return Finding("infra", tr("the plugin shell is turned off"))
        own: Json = {
            "workspace": self.workspace,
            "plugins": [*self.options["plugins"], "shell"],
            "without": [*set(self.options["without"]) - {"shell"}, "undo", "evals", "mcp"],
            "settings": self.options["settings"] | {"mode": "full" if self.trust else "auto"},
        }
        async with Raven(**self.options | own, listener=watch) as raven:
            if not (self.trust or raven.service(EXECUTOR).sandboxed):
                text = tr("no sandbox can hold it here. See `raven doctor`, or pass --trust")
                return Finding("infra", text)
            output = await raven.call_tool("exec", command=line)
        if finished[-1].result.status == "ok":
            return PASS
        return Finding("fail" if RAN.search(output) else "infra", output[-2 * SHOWN :])

    async def _rubric(self, rubric: str, more: Json) -> Finding:
        on = [name for name, each in self.raven.plugins.items() if each.state == "on"]
        only = ["secrets", *(name for name in on if name in ("routing", "token_wise"))]
        own: Json = {"workspace": self.workspace, "model": self.judge, "only": only}
        options = self.options | own
        if not (self.judge or Raven(**options).settings.model):
            options["model"] = self.raven.config.settings.model
        async with Raven(**options) as raven:
            chosen = raven.config.plugin_settings("evals", Settings).judge_model
            model = raven.models.primary() if self.judge else chosen
            case = case_of(self.messages, self.replies[-1].text) | more
            turn = Turn(raven, raven.request("", session=self.replies[-1].session))
            try:
                return await ask(turn, model, RUBRIC.format(rubric=rubric), case, RUBRIC_SECONDS)
            except RavenError as error:
                text = tr("the judge gave no verdict: {why}", why=error)
                return Finding("infra", masked(raven, text))


def _holds(check: Check, text: str) -> bool:
    if check.contains:
        return check.contains in text
    if check.lacks:
        return check.lacks not in text
    if check.matches:
        return bool(re.search(check.matches, text))
    return (check.equals or "").strip() == text.strip()


def _expect(holds: bool, otherwise: str) -> Finding:
    return PASS if holds else Finding("fail", otherwise)
