"""The `ssh` plugin: commands on named machines. The model knows them by name alone."""

import asyncio

from raven_kernel import EXECUTOR, Command, Finding, Process, Raven, ToolError, hookimpl
from raven_process import MACHINES
from raven_ssh.machine import Machine
from raven_ssh.settings import Settings

__all__ = ["Settings"]

provides = [MACHINES]
provides_default = [EXECUTOR]
uses = ["places"]
yields_to = ["sandbox", "direct"]


class Undecided:
    """The main executor, where there are several machines and none is the default."""

    sandboxed = False

    async def start(self, command: Command) -> Process:
        raise ToolError('Name a machine. The user can set one: [plugins.ssh] default = "NAME"')


@hookimpl
async def register_services(raven: Raven, settings: Settings) -> dict[object, object]:
    machines = {name: Machine(name, each, raven) for name, each in settings.machines.items()}
    if (places := raven.plugins.get("places")) and places.settings:
        places.settings.hidden += [file for m in machines.values() for file in m.private_files()]
    names = [settings.default] if settings.default else list(machines)
    return {MACHINES: machines, EXECUTOR: machines[names[0]] if len(names) == 1 else Undecided()}


@hookimpl
async def diagnose(raven: Raven, probe: bool, settings: Settings) -> list[Finding]:
    machines = (Machine(name, each, raven) for name, each in settings.machines.items())
    return await asyncio.gather(*(machine.finding(probe) for machine in machines))
