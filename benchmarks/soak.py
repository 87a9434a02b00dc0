"""Many conversations through a real gateway, and then none: memory, files, threads and idle cost.

It reads /proc, so it needs Linux. It prints a line of JSON at each mark, and one for the idle time.
"""

import argparse
import asyncio
import json
import os
import re
import time
from pathlib import Path

from chaos.rig import Rig

AT_ONCE = 16
PILLARS = "[plugins.memory]\n[plugins.curator]\n[plugins.token_wise]"
NUMBER = re.compile(r"Conversation (\d+)")


class Talk:
    """Each conversation is one message, a call of `read_file`, and an answer."""

    def __init__(self):
        self.replies = {}

    async def model(self, body):
        last = body["messages"][-1]
        if not body.get("tools"):  # memory asks what to note
            return {"content": '{"notes": []}'}
        if last["role"] == "user":
            function = {"name": "read_file", "arguments": json.dumps({"path": "note.txt"})}
            return {
                "tool_calls": [{"index": 0, "id": "1", "type": "function", "function": function}]
            }
        asked = next(each["content"] for each in body["messages"] if each["role"] == "user")
        return {"content": f"{NUMBER.search(asked)[0]}: {last['content']}"}

    async def receiver(self, id, data):
        if waiting := self.replies.pop(data["conversation"], None):
            waiting.set_result(data["text"])
        return 204

    async def converse(self, rig, numbers):
        for number in numbers:
            reply = self.replies[str(number)] = asyncio.get_running_loop().create_future()
            async with asyncio.timeout(120):
                await rig.send(f"m{number}", str(number), f"Conversation {number}. Read my note.")
                text = await reply
            assert text.startswith(f"Conversation {number}:") and "Buy milk" in text, text


def footprint(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    kilobytes, threads = (int(re.search(rf"{k}:\s+(\d+)", status)[1]) for k in ("VmRSS", "Threads"))
    files = len(os.listdir(f"/proc/{pid}/fd"))
    return {"rss_mb": round(kilobytes / 1024, 1), "open_files": files, "threads": threads}


def cpu_seconds(pid):
    """With that of the children which it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def show(**figures):
    print(json.dumps(figures), flush=True)


async def soak(options):
    talk = Talk()
    async with Rig(talk.model, talk.receiver) as rig:
        rig.configure(more=PILLARS if options.pillars else "")
        (rig.home / "workspace").mkdir()
        (rig.home / "workspace/note.txt").write_text("Buy milk.")
        await rig.start()
        await rig.listening()
        pid, done = rig.process.pid, 0
        show(conversations=0, **footprint(pid))
        for mark in sorted(options.marks):
            numbers, began, used = iter(range(done, mark)), time.monotonic(), cpu_seconds(pid)
            await asyncio.gather(*(talk.converse(rig, numbers) for _ in range(AT_ONCE)))
            rate = round((mark - done) / (time.monotonic() - began), 1)
            each = round(1000 * (cpu_seconds(pid) - used) / (mark - done), 1)
            await asyncio.sleep(2)  # for the last replies to be crossed off
            done = mark
            show(conversations=mark, **footprint(pid), a_second=rate, cpu_ms_each=each)
        calls, used = rig.model_calls, cpu_seconds(pid)
        await asyncio.sleep(options.idle)
        share = round(100 * (cpu_seconds(pid) - used) / options.idle, 2)
        idle = {"percent_of_a_core": share, "model_calls": rig.model_calls - calls}
        show(idle_seconds=options.idle, **idle, **footprint(pid))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--marks", type=int, nargs="+", default=[1000, 5000, 10_000])
    parser.add_argument("--idle", type=float, default=60, help="seconds")
    parser.add_argument("--pillars", action="store_true", help="memory, curator and token_wise on")
    asyncio.run(soak(parser.parse_args()))
