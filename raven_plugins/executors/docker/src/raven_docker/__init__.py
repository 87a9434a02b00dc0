"""The `docker` plugin: each command runs in a container of its own."""

import os
import shutil
import subprocess
from pathlib import Path

from pydantic import BaseModel, Field

from raven_docker.container import Container
from raven_docker.mounts import Mounts
from raven_kernel import (
    EXECUTOR,
    Access,
    Command,
    Finding,
    Process,
    Raven,
    ToolError,
    hookimpl,
    make_private_folder,
    tr,
)
from raven_process import Layout, Remote, Watch, Watched

START_SECONDS = 900  # The first start pulls the image.
PROBE_SECONDS = 20
# The engines put these into a container unasked, with any password in them.
PROXIES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy")

provides = [EXECUTOR]
required = True


class Settings(BaseModel):
    program: str = "docker"
    image: str = Field("docker.io/library/python:3.13", pattern=r"^\w\S*$")
    memory_mib: int = Field(4096, ge=16)
    processes: int = Field(1024, ge=16)


class Docker:
    sandboxed = True
    elsewhere = True

    def __init__(self, settings: Settings, home: Path) -> None:
        self._settings, self._home = settings, home

    async def start(self, command: Command) -> Process:
        path = Container.search_path(command.access)
        if not (program := shutil.which(os.path.expanduser(self._settings.program), path=path)):
            raise ToolError(
                f"The program {self._settings.program} was not found outside the workspace. "
                "Install it, or change [plugins.docker] in the settings."
            )
        # If Raven made its home during a command, that would look planted.
        make_private_folder(self._home)
        mounts, watch = Mounts(command.access), Watch(Layout(command.access), self._home)
        container = Container(os.path.abspath(program), path)
        await container.run(
            *self._limits(command), *mounts.options(), "--entrypoint=sh", self._settings.image
        )
        folder = os.path.realpath(command.folder)
        return Watched(await Remote.start(container, command, folder, seconds=START_SECONDS), watch)

    def _limits(self, command: Command) -> list[str]:
        settings = self._settings
        rootless_podman = Path(settings.program).name.startswith("podman") and os.getuid() != 0
        return [
            *("--cap-drop=ALL", "--security-opt=no-new-privileges", "--read-only"),
            *(f"--user={os.getuid()}:{os.getgid()}", "--env=HOME=/tmp"),
            *(f"--env={name}=" for name in (*PROXIES, *map(str.upper, PROXIES))),
            "--security-opt=label=disable",  # Else SELinux keeps it out of the workspace.
            *(["--userns=keep-id"] if rootless_podman else []),
            *([] if command.access.network else ["--network=none"]),
            f"--pids-limit={settings.processes}",
            f"--memory={settings.memory_mib}m",
        ]


@hookimpl
async def register_services(raven: Raven, settings: Settings) -> dict[object, object]:
    return {EXECUTOR: Docker(settings, raven.home)}


@hookimpl
def diagnose(raven: Raven, probe: bool, settings: Settings) -> list[Finding] | None:
    if not isinstance(raven.find(EXECUTOR), Docker):
        return None
    path = Container.search_path(Access({str(raven.workspace): "write"}))
    if not (program := shutil.which(os.path.expanduser(settings.program), path=path)):
        text = tr("The program {name} was not found outside the workspace.", name=settings.program)
        return [
            Finding("docker", "problem", text, tr("Install it, or set plugins.docker.program."))
        ]
    if probe and (complaint := _engines_complaint(os.path.abspath(program), path)):
        mend = tr("Start the engine, and check that your user may use it.")
        return [Finding("docker", "problem", complaint, mend)]
    return [Finding("docker", "ok", f"{program}, {settings.image}")]


def _engines_complaint(program: str, path: str) -> str | None:
    try:
        done = subprocess.run(
            [program, "info"],
            input=b"",
            capture_output=True,
            cwd="/",
            env=os.environ | {"PATH": path},
            timeout=PROBE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    said = done.stderr.decode(errors="replace").strip()[-300:]
    return (said or tr("The engine does not answer.")) if done.returncode else None
