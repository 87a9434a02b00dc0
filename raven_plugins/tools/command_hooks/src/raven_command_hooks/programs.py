"""Asks a hook's programs in turn, and knows which failures may be passed over."""

from collections.abc import AsyncIterator, Iterator

from raven_command_hooks.launch import prepare
from raven_command_hooks.process import Overrun, run
from raven_command_hooks.settings import NAME, Program, Settings
from raven_command_hooks.shapes import EVENTS, decode, encode
from raven_kernel import Finding, Json, Raven, RavenError, Rights, Turn, explain, suggest, tr

QUOTED_CHARACTERS = 500


class Programs:
    def __init__(self, raven: Raven, settings: Settings) -> None:
        self._raven, self._programs = raven, settings.programs
        hooks = {hook for each in settings.programs.values() for hook in each.on}
        seconds = raven.settings.limits.hook_seconds
        self._limits = {hook: settings.time_limits(hook, seconds) for hook in hooks}

    async def ask(
        self, hook: str, turn: Turn | None, subject: Json
    ) -> AsyncIterator[tuple[str, Json]]:
        """Each program's name and what it decides. The next one sees changes to `subject`."""
        calls = [subject["call"]] if "call" in subject else subject.get("calls", ())
        for name, seconds in self._limits[hook].items():
            program, key = self._programs[name], (NAME, hook, name)
            if not program.watches(*(c.name for c in calls)) or (turn and key in turn.given_up):
                continue
            try:
                decided = await self._ask_one(program, seconds, hook, turn, subject)
            except (RavenError, OSError, ValueError) as error:
                if hook == "check_tool_call" or (hook == "after_send" and program.holds_stream):
                    raise RavenError(tr("{name}: {why}", name=name, why=explain(error))) from None
                # A stuck program would cost its whole limit again at each step.
                if turn and (isinstance(error, Overrun) or hook in EVENTS):
                    turn.given_up.add(key)
                what = tr("{name} was skipped on {hook}", name=name, hook=hook)
                await self._raven.report(NAME, what, error, turn)
            else:
                yield name, decided

    def diagnose(self) -> Iterator[Finding]:
        tools = [tool.name for tool in self._raven.tools.toolset(Rights()).tools]
        for name, program in self._programs.items():
            subject = f"{NAME}.{name}"
            try:
                launch = prepare(program, self._blank_turn())
            except RavenError as error:
                mend = tr("Mend its `command` in {file}.", file=self._raven.config.file)
                yield Finding(subject, "problem", str(error), mend)
                continue
            if program.tools and not program.watches(*tools):
                text = tr("Its `tools` match no tool, so it never runs.")
                yield Finding(subject, "warning", text, suggest(program.tools[0], tools))
            else:
                yield Finding(subject, "ok", launch.command[0])

    async def _ask_one(
        self, program: Program, seconds: float, hook: str, turn: Turn | None, subject: Json
    ) -> Json:
        launch = prepare(program, turn or self._blank_turn())
        status, output, complaint = await run(launch, encode(hook, turn, subject), seconds)
        if status:
            # It reaches the log, the chat and, from a gate, the model.
            for variable, secret in program.env.items():
                if len(value := secret.get_secret_value()) >= 4:
                    complaint = complaint.replace(value, f"${variable}")
            text = tr("it exited with status {status}", status=status)
            raise RavenError(f"{text}: {complaint.strip()[-QUOTED_CHARACTERS:]}".removesuffix(": "))
        return {} if hook in EVENTS else decode(hook, output, subject)

    def _blank_turn(self) -> Turn:
        return Turn(self._raven, self._raven.request(""))
