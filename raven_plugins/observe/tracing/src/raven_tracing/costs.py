"""What the model calls of a trace cost, in US dollars."""

from raven_kernel import Usage
from raven_prices import cost_at, list_cost
from raven_tracing.spans import ModelSpan
from raven_tracing.traces import Trace


def cost_of_call(span: ModelSpan, trace: Trace) -> float | None:
    if span.unpriced or span.usage == Usage():
        return None
    if span.price:
        return cost_at(span.price, span.usage, hour=span.hour_cache)
    model = span.fallback or span.model
    return list_cost(model, span.usage, trace.turn.start, hour=span.hour_cache)


def cost_of_turn(trace: Trace) -> float | None:
    """Without its children's. `None` if any answer's cost is not known."""
    costs = [cost_of_call(span, trace) for span in trace.of(ModelSpan) if span.output]
    return None if None in costs else sum(filter(None, costs), 0.0)
