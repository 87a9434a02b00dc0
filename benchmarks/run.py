"""Measures what the harness itself costs, against a model that answers at once.

It installs this checkout into a fresh environment, since an editable install starts more slowly.
docs/performance.md explains each figure. Run it on an idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from support.endpoint import Endpoint, calls, part, says  # noqa: E402

CACHE_READ_PRICE = 0.1


class Bench:
    def __init__(self, program, folder, endpoint):
        self.program, self.endpoint = program, endpoint
        self.workspace = folder / "work"
        self.workspace.mkdir()
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "RAVEN_MODEL": "openai/bench",
            "RAVEN_BASE_URL": endpoint.url,
        }
        self.notes = 0

    def turn(self, reads, *options):
        """One process that reads that many new files. Gives its seconds, MB and requests."""
        for _ in range(reads):
            self.notes += 1
            name = f"{self.notes}.txt"
            (self.workspace / name).write_text(f"A line of the note number {self.notes}.\n" * 12)
            self.endpoint.will(calls(part("read_file", {"path": name}, f"call_{self.notes}")))
        self.endpoint.will(says("done"))
        self.endpoint.requests = []
        began = time.perf_counter()
        process = subprocess.Popen(
            [self.program, "run", *options, "Read my notes."],
            cwd=self.workspace,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        requests = self.endpoint.requests
        if status or f"note number {self.notes}.".encode() not in requests[-1].raw:
            raise SystemExit("The run failed, or did not read its files.")
        megabytes = usage.ru_maxrss / (1024**2 if sys.platform == "darwin" else 1024)
        return seconds, megabytes, requests

    def start(self, runs):
        samples = [self.turn(1) for _ in range(runs + 1)][1:]
        return {
            "start_s": median(each[0] for each in samples),
            "rss_mb": median(each[1] for each in samples),
            "prompt_kb": len(samples[0][2][0].raw) / 1000,
        }

    def step(self, runs):
        return {"step_ms": median(gap(self.turn(30)[2], "arrived") for _ in range(runs))}

    def bill(self):
        sent, billed = [], 0
        for _ in range(6):
            for request in self.turn(3, "-s", "billed")[2]:
                text = json.dumps([request.body["tools"], request.messages])
                shared = (os.path.commonprefix([text, old]) for old in sent)  # noqa: RUF071
                cached = max(map(len, shared), default=0)
                billed += len(text) - cached * (1 - CACHE_READ_PRICE)
                sent.append(text)
        return {"billed_kb": billed / 1000}

    def long_session(self, runs, window):
        """Ten steps around message 20, and ten just past message 2,000."""
        samples = {}
        for run in range(runs):
            session = ["-s", f"long-{window}-{run}", "--set", f"context_window={window}"]
            early = self.turn(15, *session)[2][5:]
            for _ in range(12):
                self.turn(81, *session)
            seconds, _, late = self.turn(15, *session)
            late = late[5:]
            for name, value in {
                "step_20_ms": gap(early, "began"),
                "step_2000_ms": gap(late, "began"),
                "step_2000_sent_ms": gap(late, "arrived"),
                "request_2000_kb": len(late[-1].raw) / 1000,
                "turn_2000_s": seconds,
            }.items():
                samples.setdefault(name, []).append(value)
        figures = {name: median(values) for name, values in samples.items()}
        figures["ratio"] = figures["step_2000_ms"] / figures["step_20_ms"]
        return {f"window_{window}.{name}": value for name, value in figures.items()}


def gap(requests, until):
    """Milliseconds from an answer to the next request's headers (`began`) or end (`arrived`)."""
    return 1000 * median(getattr(b, until) - a.answered for a, b in pairwise(requests))


def install(folder):
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", ROOT], check=True)
    return folder / "bin/raven"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--raven", type=Path, help="measure this program, and install nothing")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Endpoint() as endpoint:
        program = options.raven.absolute() if options.raven else install(Path(scratch, "venv"))
        bench, runs = Bench(program, Path(scratch), endpoint), options.runs
        figures = bench.start(runs) | bench.step(runs) | bench.bill()
        figures |= bench.long_session(runs, 1_000_000) | bench.long_session(runs, 128_000)
    for name, value in figures.items():
        print(f"{name:36}{value:9.2f}")


if __name__ == "__main__":
    main()
