"""Decides what runs. A program has no sandbox, so nothing that the model can write has a say."""

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from raven_command_hooks.settings import Program
from raven_kernel import Access, RavenError, Turn, make_private_folder, tr
from raven_places import Places

# Not PYTHONPATH, NODE_OPTIONS and their like, which may lead into the workspace, and no key.
INHERITED = (
    *("HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "PATH"),
    *("DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"),
)
MAX_LINKS = 40
MAX_FIRST_LINE = 512


@dataclass(frozen=True)
class Launch:
    command: list[str]
    folder: Path
    environment: dict[str, str] = field(repr=False)


def prepare(program: Program, turn: Turn) -> Launch:
    """Done anew for each run, since links and workspaces change."""
    access, folder = Places.of(turn).access(), turn.raven.home / "hooks"
    environment = {name: os.environ[name] for name in INHERITED if name in os.environ}
    if _exposed(os.path.expanduser("~"), access):  # programs run what they find in dotfiles
        environment["HOME"] = str(folder)
    environment |= {name: value.get_secret_value() for name, value in program.env.items()}
    environment["PATH"] = os.pathsep.join(
        each
        for each in os.get_exec_path(environment)
        if os.path.isabs(each) and not _exposed(each, access)
    )

    name, *arguments = (os.path.expanduser(e) if e[:2] == "~/" else e for e in program.command)
    found = str(folder / name) if "/" in name else shutil.which(name, path=environment["PATH"])
    if found is None and " " in name:
        text = tr('No shell reads `command`. Write its words as a list, like ["python3", "a.py"].')
        raise RavenError(text)
    if found is None:
        raise RavenError(
            tr(
                "{name} is not on PATH, outside the workspace. Write a file of {folder} as ./NAME",
                name=name,
                folder=folder,
            )
        )
    values = (each.partition("=")[2] for each in arguments if each.startswith("-"))
    for path in (str(folder), found, *arguments, *values, *_interpreter(found)):
        if _exposed(os.path.join(folder, path), access):
            raise RavenError(
                tr(
                    "the model can write {path}. Keep programs in {folder}, outside the workspace",
                    path=path,
                    folder=folder,
                )
            )
    if not os.path.isfile(found):
        raise RavenError(tr("there is no file {path}", path=found))
    if not os.access(found, os.X_OK):
        raise RavenError(tr("{path} is not executable. Run chmod +x on it", path=found))
    make_private_folder(folder)
    return Launch([found, *arguments], folder, environment)


def _interpreter(program: str) -> list[str]:
    """The words of a script's `#!` line, which an installer may have aimed at a project's .venv."""
    line = b""
    if os.path.isfile(program) and os.access(program, os.R_OK):
        with open(program, "rb") as file:
            line = file.readline(MAX_FIRST_LINE)
    if not line.startswith(b"#!"):
        return []
    if line.endswith(b"\r\n"):
        raise RavenError(tr("{path} has Windows line endings. Save it with LF", path=program))
    return os.fsdecode(line[2:]).split()


def _exposed(path: str, access: Access) -> bool:
    """Whether the model can write where the path ends, or any link on the way there."""
    real, ahead, links = "/", path.split("/")[::-1], 0
    while ahead:
        step = os.path.normpath(os.path.join(real, ahead.pop()))
        if not os.path.islink(step):
            real = step
        elif access.level(step) == "write" or (links := links + 1) > MAX_LINKS:
            return True
        else:
            target = os.readlink(step)
            real = "/" if os.path.isabs(target) else real
            ahead += target.split("/")[::-1]
    return access.level(real) == "write"
