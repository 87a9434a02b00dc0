"""Runs a program once, under a keeper, with bounds on its time and its output."""

import asyncio
import tempfile

from raven_command_hooks.launch import Launch
from raven_kernel import RavenError, tr
from raven_process import Child, spawn_as

MAX_OUTPUT_BYTES = 10_000_000
COMPLAINT_BYTES = 100_000
# The keeper's own input is its lifeline, so the program's comes by another descriptor.
WITH_INPUT = ("/bin/sh", "-c", 'raven_input=$1; shift; exec "$@" <"/dev/fd/$raven_input"', "sh")


class Overrun(RavenError):
    pass


class Run(Child):
    """Keeps stdout and stderr apart."""

    def __init__(self, lifeline: int) -> None:
        super().__init__(lifeline)
        self.output, self.complaint = bytearray(), b""
        self._open_pipes = {1, 2}

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.complaint = (self.complaint + data)[-COMPLAINT_BYTES:]
        elif len(self.output) <= MAX_OUTPUT_BYTES:
            self.output += data
        else:
            self.let_go()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._open_pipes.discard(fd)
        if not self._open_pipes:
            super().pipe_connection_lost(fd, exc)


async def run(launch: Launch, given: bytes, seconds: float) -> tuple[int, bytes, str]:
    """Its exit status, stdout and stderr."""
    child = await _start(launch, given)
    try:
        async with asyncio.timeout(seconds):
            status = await child.wait()
    except TimeoutError:
        raise Overrun(tr("it took more than {seconds:.3g} s", seconds=seconds)) from None
    finally:
        await child.stop()
    if len(child.output) > MAX_OUTPUT_BYTES:
        raise RavenError(tr("it printed more than {most:,} bytes", most=MAX_OUTPUT_BYTES))
    return status, bytes(child.output), child.complaint.decode(errors="replace")


async def _start(launch: Launch, given: bytes) -> Run:
    # A file without a name: unlike a pipe, it does not mind a program that never reads it.
    with tempfile.TemporaryFile() as file:
        file.write(given)
        file.seek(0)
        program = [*WITH_INPUT, str(file.fileno()), *launch.command]
        return await spawn_as(
            Run, program, launch.folder, launch.environment, pass_fds=[file.fileno()]
        )
