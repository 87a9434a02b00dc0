"""The `boxlite` plugin: each command runs in a micro virtual machine of its own."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from importlib import import_module
from pathlib import Path, PurePath
from typing import Any

from pydantic import BaseModel, Field

from raven_boxlite.shell import BoxShell, failure
from raven_kernel import (
    EXECUTOR,
    Access,
    Command,
    Finding,
    Process,
    Raven,
    ToolError,
    hookimpl,
    in_thread,
    tr,
)
from raven_process import Remote

START_SECONDS = 900  # The first start pulls the image.
KVM = "/dev/kvm"

provides = [EXECUTOR]
required = True


class Settings(BaseModel):
    image: str = "docker.io/library/python:3.13"
    cpus: int = Field(2, ge=1, le=255)
    memory_mib: int = Field(2048, ge=128, le=65536)


class Boxlite:
    # A box takes very few volumes, too few to keep paths inside a folder read-only.
    sandboxed = False
    elsewhere = True

    def __init__(self, settings: Settings, home: Path) -> None:
        self._settings, self._home = settings, home
        self._opening = asyncio.Lock()
        self._runtime: Any = None

    async def start(self, command: Command) -> Process:
        volumes = [(folder, folder, False) for folder in _shared_folders(command.access)]
        try:
            sdk = await in_thread(import_module, "boxlite")
            async with self._opening:
                if self._runtime is None:
                    self._runtime = await in_thread(
                        sdk.Boxlite, sdk.Options(home_dir=str(self._home))
                    )
            network = "enabled" if command.access.network else "disabled"
            options = sdk.BoxOptions(
                image=self._settings.image,
                cpus=self._settings.cpus,
                memory_mib=self._settings.memory_mib,
                volumes=volumes,
                network=sdk.NetworkSpec(outbound=sdk.OutboundNetworkSpec(mode=network)),
                auto_delete=1,
                detach=False,  # The box then ends when Raven dies.
            )
            box = await self._runtime.create(options)
        except Exception as error:
            raise ToolError(failure(error)) from error
        folder = os.path.realpath(command.folder)
        return await Remote.start(BoxShell(box), command, folder, seconds=START_SECONDS)

    async def close(self) -> None:
        if self._runtime is not None:
            await self._runtime.shutdown()


def _shared_folders(access: Access) -> list[str]:
    """The outermost writable places. They are shared whole, so none may hold a hidden one."""
    shared: list[str] = []
    for path, level in sorted(access.places.items()):
        if path == "/" or not os.path.exists(path):
            continue
        around = next(filter(PurePath(path).is_relative_to, shared), None)
        if around and level == "none":
            raise ToolError(f"boxlite cannot hide {path} in {around}. Work in another folder.")
        if not around and level == "write":
            if not os.path.isdir(path):
                raise ToolError(f"boxlite shares only folders, and {path} is a file.")
            shared.append(path)
    return shared


@hookimpl
async def register_services(
    raven: Raven, settings: Settings
) -> AsyncIterator[dict[object, object]]:
    executor = Boxlite(settings, raven.home / "cache" / "boxlite")
    yield {EXECUTOR: executor}
    await executor.close()


@hookimpl
def diagnose(raven: Raven, settings: Settings) -> list[Finding] | None:
    if not isinstance(raven.find(EXECUTOR), Boxlite):
        return None
    if sys.platform == "linux" and not os.access(KVM, os.R_OK | os.W_OK):
        text = tr("{device} is missing, or closed to you, so no box can start.", device=KVM)
        mend = tr("Turn virtualisation on, and add your user to the group kvm.")
        return [Finding("boxlite", "problem", text, mend)]
    return [Finding("boxlite", "ok", settings.image)]
