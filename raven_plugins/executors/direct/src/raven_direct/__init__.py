"""The `direct` executor: commands run on the host, with the user's own rights."""

from raven_kernel import EXECUTOR, Command, Finding, Process, Raven, hookimpl, tr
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


@hookimpl
async def diagnose(raven: Raven) -> list[Finding] | None:
    if not isinstance(raven.find(EXECUTOR), Direct):
        return None
    text = tr("There is none: commands run on the host, with your own rights.")
    mend = tr("Turn the plugin sandbox on, and name no other executor under [services].")
    return [Finding("sandbox", "warning", text, mend)]
