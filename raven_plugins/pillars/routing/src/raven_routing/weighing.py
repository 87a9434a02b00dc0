"""Ranks models by their quality, less their cost."""

from collections.abc import Sequence
from dataclasses import dataclass

from raven_kernel import Model, tr
from raven_prices import cost_of
from raven_routing.conversation import Conversation


@dataclass(frozen=True)
class Bid:
    """`cost` is that of the next call, and `cold_cost` what it would be with nothing cached."""

    model: Model
    quality: float
    cost: float | None
    cold_cost: float | None
    cached_tokens: int
    score: float

    def describe(self, name: str) -> str:
        if self.cost is None:
            cost = tr("no known price (counts as the top one)")
        elif self.cached_tokens:
            cost = tr(
                "${cost:.4f} ({tokens:,} tokens cached, else ${cold:.4f})",
                cost=self.cost,
                tokens=self.cached_tokens,
                cold=self.cold_cost,
            )
        else:
            cost = tr("${cost:.4f} (nothing cached)", cost=self.cost)
        return tr(
            "{name} {score:.2f}: quality {quality:.2f}, {cost}.",
            name=name,
            score=self.score,
            quality=self.quality,
            cost=cost,
        )


def weigh(
    qualities: Sequence[tuple[Model, float]], conversation: Conversation, thrift: float
) -> list[Bid]:
    """The best first. Of equals, the model in use and then the cheaper."""
    cold = [cost_of(m, conversation.usage(m, warm=False)) for m, _ in qualities]
    # A yardstick that leaves the cache out, so that a warm cache makes quality cheaper.
    dearest = max(filter(None, cold), default=1)
    bids = []
    for (model, quality), cold_cost in zip(qualities, cold, strict=True):
        cached = conversation.cached(model.identity)
        cost = cost_of(model, conversation.usage(model)) if cached else cold_cost
        score = quality - thrift * (1 if cost is None else cost / dearest)
        bids.append(Bid(model, quality, cost, cold_cost, cached, score))

    def rank(bid: Bid) -> tuple[float, bool, float]:
        switches = bid.model.identity != conversation.past.chosen
        return -round(bid.score, 6), switches, float("inf") if bid.cost is None else bid.cost

    return sorted(bids, key=rank)
