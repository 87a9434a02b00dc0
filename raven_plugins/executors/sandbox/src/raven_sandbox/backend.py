"""What the ways of making a sandbox have in common."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from typing import Protocol

from raven_kernel import Command, Process, tr
from raven_process import Layout

PROBE_SECONDS = 10


class Unavailable(Exception):
    """Raised by a backend's constructor, with the reason as a clause."""


class Backend(Protocol):
    def upholds_policy(self) -> bool:
        """If not, it confines what it can, and each command asks first."""

    async def start(self, command: Command, layout: Layout, temp: str) -> Process: ...


def probe(program: Sequence[str]) -> str:
    """Its output, if it succeeds."""
    try:
        done = subprocess.run(
            program, input=b"", capture_output=True, env={}, cwd="/", timeout=PROBE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(str(error)) from None
    if done.returncode:
        said = os.fsdecode(done.stderr).strip()[-300:]
        raise Unavailable(
            said or tr("{program} ended with code {code}", program=program[0], code=done.returncode)
        )
    return os.fsdecode(done.stdout)


def with_temp(environment: Mapping[str, str], temp: str, *, cache: bool = True) -> dict[str, str]:
    """Sends temporary files and caches where they can be written."""
    moved = {"TMPDIR": temp, "npm_config_cache": f"{temp}/.npm"}
    return {**environment, **moved, **({"XDG_CACHE_HOME": f"{temp}/.cache"} if cache else {})}
