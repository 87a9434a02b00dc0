"""The `direct` executor: commands run on the host, with the user's own rights."""

from raven_kernel import EXECUTOR, Command, Process, hookimpl
from raven_process import shell, spawn

provides_default = [EXECUTOR]
yields_to = ["sandbox"]


class Direct:
    sandboxed = False

    async def start(self, command: Command) -> Process:
        return await spawn([shell(), "-c", command.line], command.folder, command.environment)


@hookimpl
async def register_services() -> dict[object, object]:
    return {EXECUTOR: Direct()}
