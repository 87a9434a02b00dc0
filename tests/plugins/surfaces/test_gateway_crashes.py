"""A small run of benchmarks/chaos: a real gateway, killed while it works."""

import json
import subprocess
import sys
from pathlib import Path

BENCHMARK = Path(__file__).parents[3] / "benchmarks/chaos/run.py"


def test_each_message_is_answered_once_and_in_order_through_kills_and_a_reload():
    sizes = "--messages 60 --conversations 10 --kills 3 --reloads 1 --seeds 1"
    done = subprocess.run(
        [sys.executable, BENCHMARK, *sizes.split()], capture_output=True, text=True
    )
    assert done.stdout, done.stderr
    result = json.loads(done.stdout)
    assert (result["faults"], result["answered"], result["kills"]) == ([], 60, 3)
    assert result["kills_in_running_turns"] and result["tool_runs"]
    assert result["redeliveries_after_a_restart"]
