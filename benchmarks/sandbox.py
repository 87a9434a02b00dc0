"""Times a sandboxed `true` through the `exec` tool against bubblewrap's own start.

Both run in a git repository, with a home that holds two credential stores. The rounds alternate,
and the figures are medians. `sandbox` has every default plugin but `undo`, which records the
workspace once in a turn, and so here at each call. `with_undo` has that too. Run it on an idle
machine.
"""

import argparse
import asyncio
import json
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from raven_kernel import Raven
from raven_kernel.testing import ScriptedModel


def plain_line(workspace):
    """The usual way to run a shell line with one writable folder and no network."""
    return [
        *(shutil.which("bwrap"), "--unshare-all", "--die-with-parent", "--ro-bind", "/", "/"),
        *("--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--bind", workspace, workspace),
        *("--chdir", workspace, "bash", "-c", "true"),
    ]


async def measure(folder, rounds, without):
    workspace = str(folder / "work")
    for name in (".ssh", ".aws", ".cache"):
        (folder / name).mkdir(exist_ok=True)
    os.environ["HOME"] = str(folder)
    subprocess.run(["git", "init", "-q", workspace], check=True)
    line, plain, ours = plain_line(workspace), [], []
    settings = {"plugins": {"sandbox": {"backend": "bubblewrap"}}}
    options = {"home": folder / ".raven", "workspace": workspace, "settings": settings}
    async with Raven(model=ScriptedModel(), without=without, **options) as raven:
        if (said := await raven.call_tool("exec", command="echo ready")) != "ready\n":
            raise SystemExit(said)
        for _ in range(rounds):
            start = time.perf_counter()
            subprocess.run(line, check=True, capture_output=True)
            middle = time.perf_counter()
            await raven.call_tool("exec", command="true")
            ours.append(time.perf_counter() - middle)
            plain.append(middle - start)
    return {
        "bubblewrap_ms": round(median(plain) * 1000, 2),
        "raven_ms": round(median(ours) * 1000, 2),
        "ratio": round(median(ours) / median(plain), 2),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    rounds = parser.parse_args().rounds
    if not shutil.which("bwrap"):
        raise SystemExit("Install bubblewrap.")
    with tempfile.TemporaryDirectory() as folder:
        figures = {
            name: asyncio.run(measure(Path(folder).resolve(), rounds, without))
            for name, without in (("sandbox", ["undo"]), ("with_undo", []))
        }
    print(json.dumps({"against": shlex.join(plain_line("WORKSPACE")), **figures}, indent=2))


if __name__ == "__main__":
    main()
