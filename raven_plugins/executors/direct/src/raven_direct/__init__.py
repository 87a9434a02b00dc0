"""The `direct` executor: commands run on the host, with the user's own rights."""

import asyncio
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from raven_direct.capture import Capture
from raven_kernel import EXECUTOR, Completed, hookimpl

KEEPER = Path(__file__).with_name("keeper.py")
GRACE_SECONDS = 1.5

provides_default = [EXECUTOR]


class Direct:
    sandboxed = False

    async def run(
        self, command: str, *, folder: Path, environment: Mapping[str, str], seconds: float
    ) -> Completed:
        shell = shutil.which("bash") or "/bin/sh"
        watched, lifeline = os.pipe()
        capture = Capture()
        try:
            transport, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: capture,
                *(sys.executable, "-I", "-S", KEEPER, shell, "-c", command),
                stdin=watched,
                stderr=asyncio.subprocess.STDOUT,
                cwd=folder,
                env=environment,
                start_new_session=True,
            )
        except BaseException:
            os.close(lifeline)
            raise
        finally:
            os.close(watched)
        try:
            in_time, _ = await asyncio.wait([capture.exited], timeout=seconds)
        finally:
            os.close(lifeline)
            await asyncio.wait([capture.exited, capture.drained], timeout=GRACE_SECONDS)
            transport.close()
        return Completed(capture.text(), transport.get_returncode() if in_time else None)


@hookimpl
async def register_services() -> dict[object, object]:
    return {EXECUTOR: Direct()}
