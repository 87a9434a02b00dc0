"""Finds a server's program, without the SDK and without running it."""

import os
import shutil
from pathlib import Path

from raven_kernel import RavenError, tr
from raven_mcp.settings import ServerSettings


def find_program(settings: ServerSettings, folder: Path) -> str:
    command = os.path.expanduser(str(settings.command))
    wanted = str(folder / command) if os.sep in command else command
    if found := shutil.which(wanted, path=settings.env.get("PATH")):
        return os.path.abspath(found)
    if " " in command:
        raise RavenError(
            tr("its command was not found. Give the program alone, and the rest in args")
        )
    raise RavenError(tr("the program {name} was not found, or cannot be run", name=command))
