"""Times a sandboxed `true` through the `exec` tool against bubblewrap's own start.

Both run in a git repository, with a home that holds two credential stores. The rounds alternate,
and the figures are medians. `in_a_turn` is a command among others in one turn, with every default
plugin. `own_turn` makes each command a turn, so it also pays for working out the policy; it leaves
out `undo`, which has its own benchmark; `own_turn_with_undo` does not. Run it on an idle machine.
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

from raven_kernel import Raven, ToolCall, Turn
from raven_kernel.testing import ScriptedModel


def plain_line(workspace):
    """The usual way to run a shell line with one writable folder and no network."""
    return [
        *(shutil.which("bwrap"), "--unshare-all", "--die-with-parent", "--ro-bind", "/", "/"),
        *("--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--bind", workspace, workspace),
        *("--chdir", workspace, "bash", "-c", "true"),
    ]


async def measure(folder, rounds, without, one_turn):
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
        turn = Turn(raven, raven.request(""))
        turn.iteration, tools = 1, raven.tools.toolset(turn.request.rights)
        for _ in range(rounds):
            start = time.perf_counter()
            subprocess.run(line, check=True, capture_output=True)
            middle = time.perf_counter()
            if one_turn:
                await raven.tools.execute(ToolCall("", "exec", {"command": "true"}), tools, turn)
            else:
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
    # Not under /tmp: a home there takes further mounts, which a usual one does not.
    (scratch := Path(__file__).resolve().parents[1] / ".cache").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        figures = {
            name: asyncio.run(measure(Path(folder).resolve(), rounds, without, one_turn))
            for name, without, one_turn in (
                ("own_turn", ["undo"], False),
                ("own_turn_with_undo", [], False),
                ("in_a_turn", [], True),
            )
        }
    print(json.dumps({"against": shlex.join(plain_line("WORKSPACE")), **figures}, indent=2))


if __name__ == "__main__":
    main()
