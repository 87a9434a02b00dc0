"""The `shell` plugin: the `exec` and `job` tools, on whichever executor is on."""

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Annotated

from pydantic import BaseModel, Field

from raven_kernel import (
    EXECUTOR,
    Ask,
    Deny,
    Raven,
    Tool,
    ToolCall,
    ToolError,
    ToolResult,
    Turn,
    hookimpl,
    tool,
)
from raven_process import MACHINES
from raven_secrets import SECRETS
from raven_shell.jobs import Jobs, finish
from raven_shell.order import Order, main_machine

MAX_SECONDS = 3600
POLL_SECONDS = 10

requires = [EXECUTOR, "places"]
uses = [MACHINES, SECRETS]


class Settings(BaseModel):
    timeout_seconds: float = Field(120, gt=0, le=MAX_SECONDS)
    pass_env: list[str] = []


@hookimpl
async def register_tools(raven: Raven, settings: Settings) -> AsyncIterator[list[object]]:
    jobs = Jobs()

    @tool(name="exec", load="always", seconds=MAX_SECONDS + 60)
    async def run_command(
        turn: Turn,
        command: str,
        timeout: Annotated[float, Field(description="seconds")] | None = None,
        background: bool | None = None,
        network: bool | None = None,
        read: list[str] | None = None,
        write: list[str] | None = None,
        secrets: list[str] | None = None,
        machine: str | None = None,
    ) -> ToolResult:
        """Run a shell command in the workspace.

        If it needs the network, or paths to read or write elsewhere, say so and the user is asked.
        """
        if timeout is not None and not 0 < timeout <= MAX_SECONDS:
            raise ToolError(f"The timeout is in seconds: more than 0, and {MAX_SECONDS} at most.")
        order = Order(turn, command, network, read, write, secrets, machine)
        if background:
            return await jobs.start(order, settings.pass_env, timeout)
        process = await order.start(settings.pass_env)
        return await finish(process, order, timeout or settings.timeout_seconds)

    @tool(load="always", read_only=True)
    async def job(turn: Turn, id: int, stop: bool | None = None) -> ToolResult:
        """Get a background command's new output, or stop it."""
        return await jobs.check(turn.request.session, id, bool(stop), POLL_SECONDS)

    yield [_with_choices(run_command.build(), raven), job]
    await jobs.close()


@hookimpl
async def check_tool_call(call: ToolCall, turn: Turn) -> Deny | list[Ask] | None:
    if call.name != "exec":
        return None
    wanted = {k: v for k, v in call.arguments.items() if k not in ("timeout", "background")}
    return Order(turn, **wanted).verdicts()


def _with_choices(built: Tool, raven: Raven) -> Tool:
    """Secrets and machines are offered by name, and only if there are any."""
    properties = dict(built.parameters["properties"])
    del properties["secrets"], properties["machine"]
    if (vault := raven.find(SECRETS)) and vault.lendable:
        names = {"type": "string", "enum": sorted(vault.lendable)}
        about = "environment variables to lend it"
        properties["secrets"] = {"type": "array", "items": names, "description": about}
    if machines := raven.find(MACHINES):
        notes = (f"{name}: {getattr(machines[name], 'description', '')}" for name in machines)
        about = "; ".join(["run it there instead", *(n for n in notes if not n.endswith(": "))])
        properties["machine"] = {"type": "string", "enum": sorted(machines), "description": about}
    description = " ".join(built.description.split())
    if machine := main_machine(raven):
        description = f"Run a shell command on the machine {machine}, which has its own files."
        for name in ("network", "read", "write"):
            del properties[name]
    return replace(
        built, description=description, parameters=built.parameters | {"properties": properties}
    )
