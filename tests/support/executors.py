"""What of an executor can be seen only from another process."""

import subprocess
import sys
from contextlib import suppress

from raven_kernel.testing.contracts import until
from raven_kernel.testing.contracts.commands import hold, is_held

RAVEN_WITH_A_COMMAND = """
import asyncio, pathlib, sys
from raven_kernel import EXECUTOR, Raven
from raven_kernel.testing import ScriptedModel
from raven_kernel.testing.contracts.commands import finish

async def main():
    async with Raven(model=ScriptedModel()) as raven:
        await finish(raven.service(EXECUTOR), sys.argv[1], pathlib.Path.cwd())

asyncio.run(main())
"""


async def outlives_a_killed_raven(workspace):
    """Whether a command on the executor that the settings choose survives kill -9."""
    locks = [workspace / name for name in "ab"]
    line = f"{hold('a', own_session=True)}; {hold('b')}"
    with subprocess.Popen(
        [sys.executable, "-c", RAVEN_WITH_A_COMMAND, line], cwd=workspace
    ) as raven:
        try:
            await until(lambda: all(map(is_held, locks)))
        finally:
            raven.kill()
    with suppress(AssertionError):
        await until(lambda: not any(map(is_held, locks)))
    return any(map(is_held, locks))
