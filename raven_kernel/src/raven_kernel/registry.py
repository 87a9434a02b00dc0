"""The tools, and the one way that a call takes: validate, gates, approval, run, bound."""

import asyncio
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from raven_kernel.decisions import Ask, Deny
from raven_kernel.errors import RavenError, ToolError, explain
from raven_kernel.events import ApprovalSettled, ToolFinished, ToolReturned, ToolStarted
from raven_kernel.language import english, tr
from raven_kernel.log import log_warning
from raven_kernel.messages import ToolCall, ToolResult
from raven_kernel.output import bound
from raven_kernel.progress import RUNNING_CALL
from raven_kernel.services import APPROVER
from raven_kernel.session import CallStarted
from raven_kernel.threads import invoke
from raven_kernel.tools import FunctionTool, Tool, as_result
from raven_kernel.toolset import CALL, SEARCH, Toolset
from raven_kernel.turns import CallSummary, Rights, Turn

if TYPE_CHECKING:
    from raven_kernel.app import Raven


class Registry:
    def __init__(self, raven: "Raven") -> None:
        self._raven = raven
        self._tools: dict[str, Tool] = {}
        self._whole: Toolset | None = None
        self.owners: dict[str, str] = {}
        """For each tool's name, that of the plugin that added it."""

    def add(self, offered: object, plugin: str = "") -> Tool:
        settings = self._raven.plugins[plugin].settings if plugin else None
        tool = offered.build(settings) if isinstance(offered, FunctionTool) else offered
        if not isinstance(tool, Tool):
            name = getattr(tool, "__name__", type(tool).__name__)
            raise RavenError(tr("{name} is not a tool. Mark its function with @tool.", name=name))
        tool.verify()
        if tool.name in self._tools or tool.name in (SEARCH, CALL):
            raise RavenError(
                tr("There is already a tool called {name}. Rename this one.", name=tool.name)
            )
        self._tools[tool.name], self.owners[tool.name] = tool, plugin
        self._whole = None
        return tool

    def remove(self, name: str) -> None:
        self._tools.pop(name, None)
        self.owners.pop(name, None)
        self._whole = None

    def wake(self, name: str) -> None:
        """From the next step on, a dormant tool is loaded on demand."""
        if (tool := self._tools.get(name)) and tool.load == "dormant":
            self._tools[name], self._whole = replace(tool, load="on_demand"), None

    def toolset(self, rights: Rights) -> Toolset:
        budget = self._raven.settings.limits.tool_schema_bytes
        if rights.tools is not None:
            return Toolset((t for t in self._tools.values() if t.name in rights.tools), budget)
        self._whole = self._whole or Toolset(self._tools.values(), budget)
        return self._whole

    async def execute(self, call: ToolCall, toolset: Toolset, turn: Turn) -> ToolResult:
        """Every call has one `ToolStarted` and one `ToolFinished`. Only cancellation raises."""
        result = ToolResult("The call was cancelled.", status="cancelled")
        try:
            await turn.emit(ToolStarted(call))
            outcome = await self._attempt(call, toolset, turn)
            await turn.emit(ToolReturned(call, toolset.get(call.name), outcome))
            outcome = await self._raven.hooks.pipe(
                "after_tool_call", "result", outcome, call=call, turn=turn
            )
            result = await bound(outcome, turn)
        finally:
            turn.tool_calls.append(CallSummary(call.name, result.status))
            await turn.emit(ToolFinished(call, result))
        return result

    async def _attempt(self, call: ToolCall, toolset: Toolset, turn: Turn) -> ToolResult:
        try:
            if call.fault:
                raise ToolError(call.fault)
            tool = toolset.find(call.name)
            checked = replace(call, arguments=tool.check(call.arguments))
            if refusal := await self._refusal(checked, tool, turn):
                return ToolResult(f"Denied: {refusal}", status="denied")
            turn.heed_stop()
            # Logged first: after a crash, this tells the model that the tool may have run.
            await turn.session.append(CallStarted(call.id))
            RUNNING_CALL.set(call.id)
            limits = self._raven.settings.limits
            seconds = tool.seconds or limits.tool_seconds
            try:
                # A hook that only prepares for the call must not use up the tool's own time.
                async with asyncio.timeout(seconds + limits.hook_seconds) as limit:
                    turn.time_limits.add(limit)
                    hooks = self._raven.hooks
                    result = await hooks.first(
                        "run_tool", ToolResult, call=checked, tool=tool, turn=turn
                    )
                    if limit.when() is not None:  # it is stopped while a person is asked
                        limit.reschedule(asyncio.get_running_loop().time() + seconds)
                    return result or as_result(await invoke(tool.run, call.arguments, turn))
            except TimeoutError:
                if not limit.expired():
                    raise
                raise ToolError(f"{tool.name} timed out after {seconds:g} s.") from None
            finally:
                turn.time_limits.discard(limit)
        except Exception as error:
            if not isinstance(error, RavenError):
                log_warning(self._raven, "A tool raised", error, tool=call.name)
            return ToolResult(f"Error: {english(explain(error))}", status="error")

    async def verdicts(self, call: ToolCall, tool: Tool, turn: Turn) -> Deny | list[Ask]:
        """What the gates and the turn's mode say to a call."""
        for plugin in self._raven.plugins.values():
            if plugin.required and plugin.state == "failed":
                return Deny(f"the required plugin {plugin.name} failed: {english(plugin.error)}")
        asks = await self._raven.hooks.verdicts("check_tool_call", call=call, tool=tool, turn=turn)
        if isinstance(asks, Deny):
            return asks
        # The floor under the gates, so that a turn's rights hold with any set of plugins.
        mode = turn.request.rights.mode
        if mode == "plan" and not tool.read_only:
            return Deny("plan mode only reads.")
        if tool.ask:
            asks.append(Ask(tr("{tool} asks first.", tool=tool.name), "tool"))
        if mode == "ask" and not tool.read_only:
            asks.append(Ask(tr("In ask mode, every change asks first."), "mode"))
        return asks

    async def _refusal(self, call: ToolCall, tool: Tool, turn: Turn) -> str | None:
        asks = await self.verdicts(call, tool, turn)
        if isinstance(asks, Deny):
            return english(asks.reason) or "a guard refused it."
        if not asks or turn.request.rights.mode == "full":
            return None
        approval, began = None, time.perf_counter()
        if approver := self._raven.find(APPROVER):
            # One at a time, so that an answer to one call can settle the next.
            async with turn.approving:
                approval = await invoke(approver.approve, call, asks, turn)
        await turn.emit(
            ApprovalSettled(call.id, tuple(asks), approval, time.perf_counter() - began)
        )
        if approval is None:
            turn.unattended = True
            reasons = " ".join(english(ask.reason) for ask in asks)
            return f"it needs approval, and nobody is there to give it. {reasons}"
        return None if approval.granted else f"the user said no. {approval.reason}".strip()
