"""The gateway under load: many conversations at once, each turn a file read and two model calls.

The model is a stand-in that waits `--delay` seconds. Every answer must quote its own turn's file.
"""

import argparse
import asyncio
import json
import os
import re
import secrets
import socket
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
from aiohttp import web

from raven_channels import serving

HOST = "127.0.0.1"


def stand_in(delay: float) -> web.Application:
    """It reads the file that a message names, and then says what it has read."""

    async def complete(request: web.Request) -> web.Response:
        last = (await request.json())["messages"][-1]
        if last["role"] == "tool":
            choice = {"delta": {"content": last["content"]}, "finish_reason": "stop"}
        else:
            arguments = json.dumps({"path": last["content"].split()[0]})
            function = {"name": "read_file", "arguments": arguments}
            call = {"index": 0, "id": secrets.token_hex(8), "function": function}
            choice = {"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
        await asyncio.sleep(delay)
        events = f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n"
        return web.Response(text=events, content_type="text/event-stream")

    app = web.Application(client_max_size=100_000_000)
    app.router.add_post("/v1/chat/completions", complete)
    return app


@asynccontextmanager
async def gateway(
    home: Path, model_port: int, users: int
) -> AsyncIterator[tuple[int, aiohttp.ClientSession]]:
    """Its process id, and a client of it."""
    with socket.create_server((HOST, 0)) as free:
        port, token = free.getsockname()[1], secrets.token_hex(16)
    (home / "config.toml").write_text(
        f'model = "openai/stand-in"\nbase_url = "http://{HOST}:{model_port}/v1"\n'
        f"[plugins.gateway]\nuser_turns = {users}\n"
        f'[plugins.api]\nport = {port}\ntoken = "{token}"\n'
    )
    environment = {name: each for name, each in os.environ.items() if "RAVEN_" not in name}
    process = await asyncio.create_subprocess_exec(
        Path(sys.executable).with_name("raven"),
        "gateway",
        env=environment | {"RAVEN_HOME": str(home)},
    )
    try:
        async with aiohttp.ClientSession(
            f"http://{HOST}:{port}",
            headers={"Authorization": f"Bearer {token}"},
            connector=aiohttp.TCPConnector(limit=0),
        ) as client:
            async with asyncio.timeout(60):
                while not await is_up(client):
                    await asyncio.sleep(0.1)
            yield process.pid, client
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()


async def is_up(client: aiohttp.ClientSession) -> bool:
    with suppress(aiohttp.ClientConnectionError):
        async with client.get("/v1/models") as response:
            return response.ok
    return False


async def turn(client: aiohttp.ClientSession, workspace: Path, user: str) -> float | None:
    """Its seconds, or `None` if the answer is wrong."""
    (workspace / f"{user}.txt").write_text(word := secrets.token_hex(8))
    body = {"user": user, "messages": [{"role": "user", "content": f"{user}.txt"}]}
    began = time.perf_counter()
    with suppress(aiohttp.ClientError):
        async with client.post("/v1/chat/completions", json=body) as response:
            if word in await response.text():
                return time.perf_counter() - began
    return None


def processor_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


async def measure(home: Path, users: int, delay: float, seconds: float) -> dict[str, float]:
    turns: list[float | None] = []

    async def converse(user: str) -> None:
        while time.perf_counter() < began + seconds:
            turns.append(await turn(client, home / "workspace", user))

    async with (
        serving(stand_in(delay), HOST, 0) as model_port,
        gateway(home, model_port, users) as (pid, client),
    ):
        if await turn(client, home / "workspace", "first") is None:
            raise SystemExit("The gateway gave no right answer to a first turn.")
        began, used = time.perf_counter(), processor_seconds(pid)
        await asyncio.gather(*(converse(f"user{number}") for number in range(users)))
        elapsed, used = time.perf_counter() - began, processor_seconds(pid) - used
        (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    added = [each - 2 * delay for each in turns if each is not None]
    return {
        "turns_a_second": round(len(added) / elapsed, 1),
        "wrong": len(turns) - len(added),
        "added_ms_median": round(1000 * statistics.median(added), 1),
        "added_ms_p95": round(1000 * sorted(added)[int(0.95 * len(added))], 1),
        "processor_ms_a_turn": round(1000 * used / len(turns), 2),
        "peak_megabytes": int(peak) // 1024,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=64)
    parser.add_argument("--delay", type=float, default=0.1)
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        figures = asyncio.run(measure(Path(home), **vars(options)))
    print(json.dumps(figures, indent=2))
    sys.exit(bool(figures["wrong"]))


if __name__ == "__main__":
    main()
