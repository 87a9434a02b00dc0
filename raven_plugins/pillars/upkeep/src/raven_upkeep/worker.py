"""The detached process. Its parent writes the keywords of a Raven to its standard input."""

import asyncio
import faulthandler
import pickle
import sys

from raven_kernel import Raven
from raven_upkeep import UPKEEP
from raven_upkeep.batches import POLL_SECONDS
from raven_upkeep.state import State

WORKER_SECONDS = 900
GRACE_SECONDS = 30


async def work(raven: Raven) -> None:
    async with raven, asyncio.timeout(WORKER_SECONDS):
        upkeep = raven.service(UPKEEP)
        jobs = asyncio.create_task(upkeep.run(detached=True))
        try:
            # Leaving is what unloads an embedded model.
            while not (jobs.done() or upkeep.gives_way()):
                await asyncio.wait([jobs], timeout=POLL_SECONDS)
        finally:
            jobs.cancel()
            await asyncio.wait([jobs])


def main() -> None:
    # Ends the process even if a job blocks the event loop.
    faulthandler.dump_traceback_later(WORKER_SECONDS + GRACE_SECONDS, exit=True)
    raven = Raven(**pickle.load(sys.stdin.buffer))
    if lock := State(raven.home).lock_worker():
        with lock:
            asyncio.run(work(raven))


if __name__ == "__main__":
    main()
