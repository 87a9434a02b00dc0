"""Kills, reloads and redelivers to a real gateway, and checks that each message is answered once.

The seed fixes the messages and the plan of disturbances; the machine's timing does the rest. It
prints a line of JSON for each seed, and fails if any has a fault.
"""

import argparse
import asyncio
import json
import shutil
import signal
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random

from rig import Rig, new_secret
from witness import SIGNS, Witness, conversation_of

PATIENCE = 90
WISHES = ("says hello", "says hello", "wants a mark", "wants a receipt")


class Chaos:
    """Messages are let out in as many stretches as there are disturbances, so each meets work."""

    def __init__(self, options, seed):
        self.seed, self.random = seed, Random(seed)
        self.witness = Witness(Random(f"witness {seed}"))
        self.rig = Rig(self.witness.model, self.witness.receiver)
        self.texts, self.conversations = {}, {}
        for number in range(options.messages):
            place, conversation = divmod(number, options.conversations)
            name = f"c{conversation}m{place}"
            self.texts[name] = f"{name} {self.random.choice(WISHES)}"
            self.conversations.setdefault(conversation, []).append(name)
        self.plan = ["kill"] * options.kills + ["reload"] * options.reloads
        self.plan += ["stop"] * options.stops
        self.random.shuffle(self.plan)
        self.gate, self.let_out, self.begun = asyncio.Condition(), 0, 0
        self.stored, self.counts = [], Counter()

    async def run(self):
        began, rig = time.monotonic(), self.rig
        async with rig:
            (rig.home / "plugins").mkdir()
            shutil.copy(Path(__file__).with_name("ledger.py"), rig.home / "plugins")
            (ledger := rig.home / "ledger").touch()
            self.configure()
            await rig.start()
            try:
                async with asyncio.TaskGroup() as self.tasks:
                    for names in self.conversations.values():
                        self.tasks.create_task(self.converse(names))
                    await self.disturb()
            except* TimeoutError:
                self.witness.faults.append(f"nothing moved for {PATIENCE} s:\n{rig.log[-3000:]}")
            if "Traceback" in rig.log:
                self.witness.faults.append(rig.log)
            verdict = self.witness.judge(self.texts, ledger.read_text().split())
        sizes = {"messages": len(self.texts), "conversations": len(self.conversations)}
        seconds = round(time.monotonic() - began)
        return {"seed": self.seed, **sizes, **self.counts, **verdict, "seconds": seconds}

    def configure(self):
        # A stop must cut turns short, or it would test nothing that a reload does not.
        self.rig.configure(self.model, "[plugins.gateway]\ndrain_seconds = 0.05")

    @property
    def model(self):
        return f"scripted-{self.counts['reloads']}"

    async def converse(self, names):
        random = Random(f"{self.seed} {names[0]}")
        while names:
            size = random.choice((1, 1, 2, 3))
            burst, names = names[:size], names[size:]
            await self.begin(len(burst))
            for name in burst:  # the later ones steer the turn, or wait behind it
                await self.send(name)
                self.stored.append(name)
                self.witness.signs["stored"].set()
                if random.random() < 0.1:
                    self.tasks.create_task(self.redeliver(name))
                await asyncio.sleep(random.uniform(0, 0.2))
            if random.random() < 0.5:
                await self.witness.answered[name].wait()

    async def begin(self, count):
        async with self.gate:
            await self.gate.wait_for(lambda: self.begun < self.let_out)
            self.begun += count

    async def release(self, total):
        async with self.gate:
            self.let_out = total
            self.gate.notify_all()

    async def send(self, name):
        await self.rig.send(name, conversation_of(name), self.texts[name])

    async def redeliver(self, name, count="redeliveries"):
        await self.send(name)
        self.counts[count] += 1

    async def disturb(self):
        for number, kind in enumerate(self.plan, 1):
            total = len(self.texts) * number // (len(self.plan) + 1)
            due = self.random.randint(self.let_out, total)
            await self.release(total)
            async with asyncio.timeout(PATIENCE):
                await self.rig.listening()
                while len(self.stored) < due:
                    await self.next_sign("stored")
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.next_sign(self.random.choice(SIGNS)), 0.2)
                await asyncio.sleep(self.random.uniform(0, 0.02))
                await (self.reload() if kind == "reload" else self.restart(kind))
        await self.release(len(self.texts))
        async with asyncio.timeout(PATIENCE):
            for name in self.texts:
                await self.witness.answered[name].wait()
            await self.settled()

    async def next_sign(self, sign):
        (event := self.witness.signs[sign]).clear()
        await event.wait()

    async def restart(self, kind):
        counts, running = self.counts, self.witness.running
        counts[f"{kind}s"] += 1
        counts[f"{kind}s_in_running_turns"] += bool(running)
        counts["turns_cut"] += len(running)
        if kind == "kill":
            await self.rig.kill()
        else:
            self.rig.process.terminate()
            if code := await self.rig.process.wait():
                self.witness.faults.append(f"SIGTERM gave the exit code {code}")
        running.clear()
        await self.rig.start()
        older = self.random.sample(self.stored, min(5, len(self.stored)))
        for name in self.stored[-5:] + older:
            self.tasks.create_task(self.redeliver(name, "redeliveries_after_a_restart"))

    async def reload(self):
        """Each changes the model, and every other one the channel, which must then start anew."""
        self.counts["reloads"] += 1
        if self.counts["reloads"] % 2:
            self.rig.old_secret = new_secret()
        self.configure()
        self.rig.process.send_signal(signal.SIGHUP)
        while self.model not in self.witness.models:
            await self.rig.send(f"probe-{time.monotonic_ns()}", "probe", "Which model is this?")
            await asyncio.sleep(0.1)

    async def settled(self):
        """A second answer or a file may be on its way. A last message's reply comes behind it."""
        for number in self.conversations:
            await self.rig.send("last", f"c{number}", "Is that all?")
        for number in self.conversations:
            await self.witness.probed[f"c{number}"].wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"messages": 1000, "conversations": 50, "kills": 20, "reloads": 5}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--stops", type=int, default=0, help="restarts by SIGTERM")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    options, faulty = parser.parse_args(), False
    for seed in options.seeds:
        result = asyncio.run(Chaos(options, seed).run())
        print(json.dumps(result), flush=True)
        faulty |= bool(result["faults"])
    sys.exit(faulty)


if __name__ == "__main__":
    main()
