"""The `sandbox` executor: commands run in the system's own sandbox."""

from collections.abc import AsyncIterator
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from raven_kernel import EXECUTOR, Command, Finding, Process, Raven, hookimpl, in_thread

if TYPE_CHECKING:
    from raven_sandbox.running import Runner

provides_default = [EXECUTOR]


class Settings(BaseModel):
    backend: Literal["auto", "bubblewrap", "landlock", "seatbelt"] = "auto"


class Sandbox:
    """It loads and probes nothing before the first command."""

    def __init__(self, raven: Raven, backend: str) -> None:
        self._raven, self._backend = raven, backend

    @property
    def sandboxed(self) -> bool:
        return self._runner.sandboxed()

    async def start(self, command: Command) -> Process:
        return await self._runner.start(command)

    def finding(self) -> Finding:
        return self._runner.finding()

    async def close(self) -> None:
        if "_runner" in vars(self):
            await in_thread(self._runner.close)

    @cached_property
    def _runner(self) -> "Runner":
        from raven_sandbox.running import Runner

        return Runner(self._raven, self._backend)


@hookimpl
async def register_services(
    raven: Raven, settings: Settings
) -> AsyncIterator[dict[object, object]]:
    sandbox = Sandbox(raven, settings.backend)
    try:
        yield {EXECUTOR: sandbox}
    finally:
        await sandbox.close()


@hookimpl
def diagnose(raven: Raven) -> list[Finding] | None:
    executor = raven.find(EXECUTOR)
    return [executor.finding()] if isinstance(executor, Sandbox) else None
