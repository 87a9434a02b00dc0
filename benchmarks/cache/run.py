"""What three sessions cost with token_wise, against the least possible and against no caching.

Fails if one costs over 5% more than the least. docs/caching.md has the method.
"""

import argparse
import asyncio
import json
import random
import sys
import tempfile
from collections import deque
from datetime import timedelta
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))

from oracle import least
from sessions import fill, script

from raven_kernel import CLOCK, Raven
from raven_kernel.testing import FakeClock
from support.billing import LIFE, BillingEndpoint

KINDS = ("chat", "tool", "mixed")
ALLOWED = 1.05
SECONDS_A_STEP = 8


async def measure(kind: str, seed: int, ttl: str, folder: Path) -> dict[str, Any]:
    rng, clock, workspace = random.Random(f"{kind}{seed}"), FakeClock(), folder / "work"
    fill(workspace, rng)
    steps: deque[list[Any]] = deque()

    def answer(body: dict[str, Any]) -> list[Any]:
        clock.time += timedelta(seconds=SECONDS_A_STEP)
        return steps.popleft()

    with BillingEndpoint(answer, window=1_000_000, now=clock.now) as endpoint:
        settings = {
            "model": "anthropic/claude-sonnet-4-6",
            "base_url": endpoint.root,
            "plugins.token_wise.ttl": ttl,
        }
        for exchange in script(kind, rng):
            clock.time += timedelta(seconds=exchange.pause)
            steps.extend(exchange.steps)
            # A new Raven for each turn, as with `raven run -c`: nothing is helped by memory.
            async with Raven(
                home=folder / "home",
                workspace=workspace,
                settings=settings,
                services={CLOCK: clock},
            ) as raven:
                reply = await raven.run(exchange.text, session=kind)
            failed = [call for call in reply.tool_calls if call.status != "ok"]
            if reply.status != "answered" or failed or steps or endpoint.refusals:
                raise SystemExit(f"{kind} left its script: {reply.error or failed}")
    bills = endpoint.bills
    return {
        "session": kind,
        "requests": len(bills),
        "uncached": sum(bill.tokens for bill in bills),
        "cost": endpoint.cost,
        "least": least(bills, endpoint.minimum),
        "least_with_1h": least(bills, endpoint.minimum, LIFE["1h"]),
    }


def show(rows: list[dict[str, Any]]) -> None:
    print("session  requests   uncached     billed  saving  over least  over least with 1h")
    for row in rows:
        cost = row["cost"]
        print(
            f"{row['session']:8} {row['requests']:8} {row['uncached']:10,} {cost:10,.0f} "
            f"{1 - cost / row['uncached']:7.1%} {cost / row['least'] - 1:11.1%} "
            f"{cost / row['least_with_1h'] - 1:19.1%}"
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=KINDS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ttl", choices=LIFE, default="5m")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    rows = []
    for kind in [options.only] if options.only else KINDS:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(asyncio.run(measure(kind, options.seed, options.ttl, Path(folder))))
    if options.json:
        print(json.dumps(rows))
    else:
        show(rows)
    return int(any(row["cost"] > ALLOWED * row["least"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
