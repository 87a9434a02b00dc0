"""The `shell` plugin: the `exec` tool, on whichever executor is on."""

import asyncio
from contextlib import suppress
from typing import Annotated

from pydantic import BaseModel, Field

from raven_kernel import (
    EXECUTOR,
    Access,
    Ask,
    Command,
    Tool,
    ToolError,
    ToolResult,
    Turn,
    hookimpl,
    tool,
)
from raven_shell.environment import command_environment

MAX_SECONDS = 3600
MAX_COMMAND_BYTES = 100_000

requires = [EXECUTOR]


class Settings(BaseModel):
    timeout_seconds: float = Field(120, gt=0, le=MAX_SECONDS)
    pass_env: list[str] = []


@tool(name="exec", load="always", seconds=MAX_SECONDS + 30)
async def run_command(
    settings: Settings,
    turn: Turn,
    command: str,
    timeout: Annotated[float, Field(description="seconds")] | None = None,
) -> ToolResult:
    """Run a shell command in the workspace. It gets no input; background jobs end with it."""
    seconds = settings.timeout_seconds if timeout is None else timeout
    if not 0 < seconds <= MAX_SECONDS:
        raise ToolError(f"The timeout is in seconds: more than 0, and {MAX_SECONDS} at most.")
    if "\0" in command or len(command.encode()) > MAX_COMMAND_BYTES:
        raise ToolError(
            f"A command may hold {MAX_COMMAND_BYTES} bytes and no NUL. Put long text in a file."
        )
    process = await turn.raven.service(EXECUTOR).start(
        Command(
            line=command,
            folder=turn.workspace,
            environment=command_environment(settings.pass_env),
            access=Access({"/": "read", str(turn.workspace): "write"}),
        )
    )
    code = None
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                code = await process.wait()
    finally:
        await process.stop()
    output = process.take_output()
    if code == 0:
        return ToolResult(output)
    ending = f"timed out after {seconds:g} s" if code is None else f"exit code {code}"
    return ToolResult(f"{output.rstrip()}\n[{ending}]".lstrip("\n"), status="error")


@hookimpl
async def register_tools() -> list[object]:
    return [run_command]


@hookimpl
async def check_tool_call(tool: Tool, turn: Turn) -> Ask | None:
    if tool.name == "exec" and not turn.raven.service(EXECUTOR).sandboxed:
        return Ask("Commands run with no sandbox.", "host")
    return None
