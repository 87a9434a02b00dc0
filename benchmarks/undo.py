"""What undo adds to a turn, beside `git status`, in a repository of 20,000 files. Needs git.

Each turn runs in a new Raven, with and without the plugin, and the kinds take turns so that a busy
machine slows them alike. The command's stand-in changes one file, so no sandbox is timed.
"""

import asyncio
import os
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from types import SimpleNamespace

from raven_kernel import Raven, hookimpl, tool
from raven_kernel.testing import ScriptedModel, call, say

FILES, PER_FOLDER, ROUNDS, GOAL = 20_000, 20, 21, 3
TURNS = {
    "a read": lambda: [call("list_dir")],
    "a write": lambda: [call("write_file", path="notes.txt", content=os.urandom(8).hex())],
    "a command": lambda: [call("command")],
    "5 commands and a write": lambda: (
        [call("command") for _ in range(5)]
        + [call("write_file", path="notes.txt", content=os.urandom(8).hex())]
    ),
}


@tool
def command() -> str:
    """Change a file."""
    Path("p0/m0/file0.py").write_text(text := os.urandom(8).hex())
    return text


def git(*arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run(["git", *arguments], check=True, capture_output=True)
    return time.perf_counter() - started


def build() -> None:
    for number in range(FILES):
        folder = number // PER_FOLDER
        path = Path(f"p{folder // 25}/m{folder}/file{number % PER_FOLDER}.py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value = {number}\n" * 100)
    Path(".gitignore").write_text("__pycache__/\n*.pyc\n.env\n/build/\n")
    time.sleep(1)  # git reads a file again and again while it is as new as the index
    git("init")
    git("-c", "core.bigFileThreshold=1", "add", "--all")
    git("-c", "user.name=x", "-c", "user.email=x@example.com", "-c", "gc.auto=0", "commit", "-m.")


async def turn(home: Path, kind: str, *plugins: str) -> float:
    box = SimpleNamespace(name="box", register_tools=hookimpl(lambda: [command]))
    model = ScriptedModel(*TURNS[kind](), say("Done."))
    only = ["files", "places", *plugins]
    async with Raven(model=model, plugins=[box], only=only, home=home) as raven:
        started = time.perf_counter()
        reply = await raven.run("Go.")
        seconds = time.perf_counter() - started
    assert {each.status for each in reply.tool_calls} == {"ok"}, reply
    return seconds


async def measure(home: Path) -> None:
    print(f"{'the first command':24}{await turn(home, 'a command', 'undo') * 1000:8.1f} ms")
    statuses, extras = [], defaultdict(list)
    for _ in range(ROUNDS):
        statuses.append(git("status"))
        for kind in TURNS:
            extras[kind].append(await turn(home, kind, "undo") - await turn(home, kind))
    status = median(statuses)
    print(f"{'git status':24}{status * 1000:8.1f} ms")
    for kind, seconds in extras.items():
        extra = median(seconds)
        print(f"{kind:24}{extra * 1000:+8.1f} ms  {extra / status:5.2f}x (at most {GOAL}x)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        (workspace := Path(folder, "work")).mkdir()
        os.chdir(workspace)
        build()
        asyncio.run(measure(Path(folder, "home")))
