"""Commands that a test can watch from outside, and ways to run them on an executor."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from raven_kernel.execution import Access, Command, Executor, Level, Process
from raven_kernel.testing.contracts.base import PATIENCE_SECONDS


def hold(name: str, *, own_session: bool = False) -> str:
    """A command that locks a file while it lives: a pid means nothing in another namespace."""
    leave = "fork and exit; POSIX::setsid();" if own_session else ""
    return (
        f"perl -MPOSIX -e '{leave} $SIG{{$_}} = q(IGNORE) for qw(TERM HUP INT PIPE);"
        f" open F, q(>), q({name}); flock F, 2; open G, q(>), q({name}.held); sleep 100'"
    )


def is_held(path: Path) -> bool:
    import fcntl  # the other suites also run where there is none

    if not path.with_name(f"{path.name}.held").exists():
        return False
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def after(name: object) -> str:
    """A command that waits for a file."""
    return f"until [ -e {name} ]; do sleep 0.02; done"


@asynccontextmanager
async def started(
    executor: Executor,
    line: str,
    folder: Path,
    *,
    environment: Mapping[str, str] | None = None,
    places: Mapping[Path | str, Level] | None = None,
    network: bool = False,
) -> AsyncIterator[Process]:
    """`places` are added to the usual: everything readable, and the folder writable."""
    levels: dict[Path | str, Level] = {"/": "read", folder: "write", **(places or {})}
    process = await executor.start(
        Command(
            line=line,
            folder=folder,
            environment={"PATH": "/usr/local/bin:/usr/bin:/bin", **(environment or {})},
            access=Access({os.fspath(p): level for p, level in levels.items()}, network),
        )
    )
    try:
        yield process
    finally:
        await process.stop()


async def finish(executor: Executor, line: str, folder: Path, **options: Any) -> tuple[int, str]:
    """The exit code and the output."""
    async with started(executor, line, folder, **options) as process:
        code = await asyncio.wait_for(process.wait(), PATIENCE_SECONDS)
    return code, process.take_output()
