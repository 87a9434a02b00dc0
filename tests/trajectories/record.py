"""Records our cassettes anew with a scripted model: python tests/trajectories/record.py NAME..."""

import asyncio
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

from raven_kernel import CLOCK, ModelError, Raven, Rights
from raven_kernel.testing import FakeClock, ScriptedModel, call, say
from raven_trajectory.regression.cassette import minimize
from raven_trajectory.regression.clean_room import clean_room
from raven_trajectory.sources import open_source

SCRIPTS = {
    "turn_outlasts_a_flaky_model": [
        ModelError("rate_limit", "Slow down.", retry_after=2),
        [call("read_file", path="plan.txt"), call("read_file", path="absent.txt")],
        say(""),
        say("We ship on Friday."),
    ],
    "private_key_is_not_read": [
        call("read_file", path="~/.ssh/id_ed25519"),
        say("I may not read that."),
    ],
    "repeated_calls_get_a_warning": [
        *(call("read_file", path="plan.txt") for _ in range(3)),
        say("We ship on Friday."),
    ],
}
FAULTS = {"repeated_calls_get_a_warning": patch("raven_kernel.loop.WARN_AT_REPEAT", 100)}


async def record(name, workspace):
    """With one tool on offer, so that no other tool's coming or going shows in the case."""
    workspace.mkdir()
    (workspace / "plan.txt").write_text("Ship on Friday.")
    model = ScriptedModel(*SCRIPTS[name])
    options = {"only": ["files", "tracing"], "services": {CLOCK: FakeClock()}}
    async with Raven(model=model, workspace=workspace, **options) as raven:
        rights = Rights(tools=("read_file",))
        return await raven.run("When do we ship?", session=name, rights=rights)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        with clean_room() as room, FAULTS.get(name, nullcontext()):
            cassette = minimize(open_source(asyncio.run(record(name, room / "work")).trace))
        shutil.rmtree(folder := Path(__file__).parent / name / "cassette", ignore_errors=True)
        cassette.write(folder)
