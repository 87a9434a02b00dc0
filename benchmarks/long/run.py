"""A long conversation in a small window: the curator against a sliding window.

docs/curator.md explains the figures. Run it on an idle machine.
"""

import argparse
import asyncio
import json
import sys
import tempfile
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from statistics import mean, median

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from conversation import QUESTION, Player, conversation

from raven_kernel import CLOCK, Raven, hookimpl
from raven_kernel.testing import FakeClock
from support.billing import READ, BillingEndpoint, tool_use

WINDOW = 16_000
PAUSE = timedelta(seconds=60)


class SlidingWindow:
    """Sends as many of the newest turns as fit."""

    name = "sliding"

    @hookimpl
    async def fit_history(self, request, room):
        start = len(request.messages)
        for index in range(start - 1, -1, -1):
            if (room := room - request.messages[index].tokens) < 0:
                break
            start = index if request.messages[index].role == "user" else start
        return replace(request, messages=request.messages[start:])


async def converse(plugin, exchanges, facts):
    player, clock, seconds, found = Player(), FakeClock(), [], 0
    with (
        tempfile.TemporaryDirectory() as folder,
        BillingEndpoint(player, window=WINDOW, now=clock.now) as endpoint,
    ):
        (workspace := Path(folder, "work")).mkdir()
        async with Raven(
            plugins=[plugin, "token_wise"],
            home=Path(folder, "home"),
            workspace=workspace,
            model="anthropic/claude-sonnet-4-6",
            settings={"base_url": endpoint.root, "context_window": WINDOW},
            services={CLOCK: clock},
        ) as raven:
            for number, exchange in enumerate(exchanges):
                for n, text in enumerate(exchange.files):
                    (workspace / (name := f"{number}-{n}.txt")).write_text(text)
                    player.steps.append([tool_use("read_file", path=name)])
                player.steps.append(exchange.answer)
                clock.time += PAUSE
                # The endpoint runs in other threads, so this is the harness's own time.
                began = time.thread_time()
                reply = await raven.run(exchange.request, session="long")
                seconds.append(time.thread_time() - began)
                assert reply.text == exchange.answer, reply.error
            bills, purposes, gaps = (
                list(endpoint.bills),
                player.purposes[:],
                player.without_last_five,
            )
            for name, value in facts.items():
                search = tool_use("tool_call", name="archive_search", arguments={"query": name})
                player.steps += [[search], "I have looked it up."]
                await raven.run(f"{QUESTION}{name}?", session="long")
                found += value in "".join(player.results)
    own = [bill for bill, purpose in zip(bills, purposes, strict=True) if purpose == "main"]
    return {
        "requests": len(own),
        "curator_requests": len(bills) - len(own),
        "refused": len(endpoint.refusals),
        "without_last_five_steps": gaps,
        "mean_fill": round(mean(bill.tokens for bill in own) / WINDOW, 3),
        "tokens_sent": sum(bill.tokens for bill in bills),
        "billed": round(sum(bill.cost for bill in bills)),
        "billed_without_write_premium": round(
            sum(bill.tokens - (1 - READ) * bill.read for bill in bills)
        ),
        "facts_found": found,
    }, seconds


async def main(turns, seed):
    early, late = range(18, 23), range(turns - 4, turns + 1)
    exchanges, facts = conversation(turns, seed, [*early, *late])
    ours, seconds = await converse("curator", exchanges, facts)
    sliding, _ = await converse(SlidingWindow(), exchanges, {})
    first, last = (median(seconds[n - 1] for n in each) * 1000 for each in (early, late))
    # The sliding window is not charged for cache writes that it could have spared itself.
    share = ours["billed"] / sliding["billed_without_write_premium"]
    figures = {
        "curator": ours,
        "sliding": sliding,
        "billed_share": round(share, 3),
        "turn_20_ms": round(first, 2),
        "last_turn_ms": round(last, 2),
        "overhead_ratio": round(last / first, 2),
        "slowest_turn_ms": round(max(seconds[1:]) * 1000, 1),
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    asyncio.run(main(**vars(parser.parse_args())))
