"""An executor that runs commands on this machine at a low priority."""

import shutil

from pydantic import BaseModel, Field
from raven_kernel import EXECUTOR, Command, Process, ToolError, hookimpl
from raven_process import shell, spawn

kernel_api = "1.0"
provides = [EXECUTOR]


class Settings(BaseModel):
    """Read from [plugins.my-plugin] in Raven's config.toml."""

    niceness: int = Field(10, ge=0, le=19)


class Nice:
    # Only an executor that holds commands to `command.access` may say True: they then run unasked.
    sandboxed = False

    def __init__(self, settings: Settings) -> None:
        self._niceness = settings.niceness

    async def start(self, command: Command) -> Process:
        if not (nice := shutil.which("nice", path="/usr/bin:/bin")):
            raise ToolError("This machine has no `nice` program.")
        program = [nice, "-n", str(self._niceness), shell(), "-c", command.line]
        # `spawn` bounds the output, and ends the command's whole tree when it stops.
        return await spawn(program, command.folder, command.environment)


@hookimpl
def register_services(settings: Settings) -> dict[object, object]:
    return {EXECUTOR: Nice(settings)}
