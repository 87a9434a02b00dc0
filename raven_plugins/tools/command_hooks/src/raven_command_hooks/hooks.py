"""Hands the kernel's hooks to the programs, and makes one result of what they decide."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

from raven_command_hooks.settings import Settings
from raven_command_hooks.shapes import EVENTS
from raven_kernel import (
    REHEARSAL,
    Ask,
    Decision,
    Deny,
    Event,
    Finding,
    Json,
    Message,
    Raven,
    Tool,
    ToolCall,
    ToolResult,
    Turn,
    hookimpl,
)

if TYPE_CHECKING:
    from raven_command_hooks.programs import Programs


class CommandHooks:
    Settings: TypeAlias = Settings
    off_in_safe_mode = True
    _used: frozenset[str] = frozenset()
    _programs: "Programs"

    def required(self, settings: Settings) -> bool:
        return any("check_tool_call" in each.on for each in settings.programs.values())

    def holds_stream(self, settings: Settings) -> bool:
        return any(each.holds_stream for each in settings.programs.values())

    @hookimpl(specname="register_services")
    async def start(self, raven: Raven, settings: Settings) -> None:
        from raven_command_hooks.programs import Programs

        self._programs = Programs(raven, settings)
        self._used = frozenset(hook for each in settings.programs.values() for hook in each.on)
        if raven.find(REHEARSAL):  # a program on an event is run only for its effect
            self._used = self._used.difference(EVENTS)

    @hookimpl
    async def before_user_inbound(self, text: str, turn: Turn) -> Decision | None:
        return await self._phase("before_user_inbound", turn, text=text)

    @hookimpl
    async def before_iteration(self, tools: Sequence[Tool], turn: Turn) -> Decision | None:
        return await self._phase("before_iteration", turn, tools=tools)

    @hookimpl
    async def before_execute_tools(self, calls: Sequence[ToolCall], turn: Turn) -> Decision | None:
        return await self._phase("before_execute_tools", turn, calls=calls)

    @hookimpl
    async def after_iteration(
        self, message: Message, results: Sequence[Message], turn: Turn
    ) -> Decision | None:
        return await self._phase("after_iteration", turn, message=message, results=results)

    @hookimpl
    async def terminal_answerless(self, reason: str, turn: Turn) -> Decision | None:
        return await self._phase("terminal_answerless", turn, reason=reason)

    @hookimpl
    async def after_send(self, text: str, turn: Turn) -> Decision | None:
        return await self._phase("after_send", turn, text=text)

    @hookimpl
    async def check_tool_call(self, call: ToolCall, tool: Tool, turn: Turn) -> Deny | list[Ask]:
        asks = []
        if "check_tool_call" in self._used:
            subject = {"call": call, "read_only": tool.read_only}
            async for name, decided in self._programs.ask("check_tool_call", turn, subject):
                if "deny" in decided:
                    return Deny(decided["deny"])
                if "ask" in decided:
                    asks.append(Ask(decided["ask"], f"hook:{name}"))
        return asks

    @hookimpl
    async def after_tool_call(self, call: ToolCall, result: ToolResult, turn: Turn) -> ToolResult:
        if "after_tool_call" in self._used:
            subject = {"call": call, "result": result}
            async for _, decided in self._programs.ask("after_tool_call", turn, subject):
                subject["result"] = result = replace(result, **decided)
        return result

    @hookimpl
    async def on_event(self, event: Event, turn: Turn | None) -> None:
        if event.type in self._used and event.type in EVENTS:
            async for _ in self._programs.ask(event.type, turn, EVENTS[event.type](event)):
                pass

    @hookimpl
    async def diagnose(self) -> list[Finding]:
        return list(self._programs.diagnose())

    async def _phase(self, hook: str, turn: Turn, **subject: object) -> Decision | None:
        """As between plugins: notes add up, and an answer or a rollback ends the chain."""
        if hook not in self._used:
            return None
        merged: Json = {}
        async for _, decided in self._programs.ask(hook, turn, subject):
            if merged.get("note") and "note" in decided:
                decided["note"] = f"{merged['note']}\n{decided['note']}"
            merged |= decided
            if "answer" in decided or decided.get("rollback"):
                break
            subject.update({key: decided[key] for key in decided.keys() & subject.keys()})
        return Decision(**merged)
