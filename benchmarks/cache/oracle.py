"""A floor under what any placement of marks could cost, given all requests in advance.

Each block is priced alone, as if marks were unlimited and looked back without end. So no real
placement is cheaper, and being near the floor is being near the best.
"""

from collections import defaultdict

from support.billing import LIFE, READ, WRITE, Bill


def least(bills: list[Bill], minimum: int, life: float = LIFE["5m"]) -> float:
    """With an hour's `life`, writes are still priced at 1.25, since lifetimes can be mixed."""
    cost = 0.0
    uses: dict[tuple[bytes, int], list[float]] = defaultdict(list)
    for bill in bills:
        if bill.tokens < minimum:
            cost += bill.tokens
            continue
        start = 0
        for digest, end in bill.prefixes:
            uses[digest, end - start].append(bill.time)
            start = end
    for (_, tokens), times in uses.items():
        cost += tokens * sum(min(n, WRITE["5m"] + READ * (n - 1)) for n in _runs(times, life))
    return cost


def _runs(times: list[float], life: float) -> list[int]:
    """How many uses follow each other closely enough to keep one entry alive."""
    runs = [0]
    for earlier, later in zip([times[0], *times], times, strict=False):
        if later - earlier > life:
            runs.append(0)
        runs[-1] += 1
    return runs
