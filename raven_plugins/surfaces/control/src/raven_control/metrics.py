"""Prometheus metrics. Counting is plain addition; the library is loaded by the first scrape."""

import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import TYPE_CHECKING

from raven_kernel import Event, Json, ModelFailed, ToolFinished, Turn, TurnEnded, TurnStarted

if TYPE_CHECKING:
    from prometheus_client import Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
BUCKETS = (0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)
MAX_LABEL_VALUES = 32
TOKEN_KINDS = ("input", "output", "cache_read", "cache_write")
BEGAN = "control.began"
COUNTERS = {
    "turns": ("Turns that have ended.", ("channel", "status")),
    "tool_calls": ("Tool calls that have ended.", ("status",)),
    "model_failures": ("Attempts at a model call that have failed.", ("kind",)),
    "tokens": ("Tokens of the turns that have ended.", ("kind",)),
}
GAUGES = {
    "turns": ("turns_running", "Turns that are running."),
    "inbox": ("inbox_messages", "Messages that have no reply yet."),
    "outbox": ("outbox_letters", "Letters that are still to be sent."),
    "failed": ("outbox_failed_letters", "Letters that were given up."),
    "generation": ("generation", "One more than the reloads that have succeeded."),
    "failed_plugins": ("failed_plugins", "Plugins that have failed to start."),
    "reload_error": ("reload_failed", "1 if the last reload has failed."),
    "questions": ("open_questions", "Questions and approvals that wait."),
    "clients": ("control_clients", "Clients of the control plane."),
}


class Metrics:
    def __init__(self) -> None:
        self._counts: dict[str, Counter[tuple[str, ...]]] = {name: Counter() for name in COUNTERS}
        self._channels: set[str] = set()
        self._durations, self._seconds = [0] * (len(BUCKETS) + 1), 0.0
        self._now: Json = {}

    def hear(self, event: Event, turn: Turn | None) -> None:
        if isinstance(event, ToolFinished):
            self._counts["tool_calls"][event.result.status,] += 1
        elif isinstance(event, ModelFailed):
            self._counts["model_failures"][event.kind,] += 1
        elif turn and isinstance(event, TurnStarted):
            turn.state[BEGAN] = time.monotonic()
        elif turn and isinstance(event, TurnEnded):
            self._count_turn(event, turn)

    def exposition(self, status: Mapping[str, object]) -> bytes:
        from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

        self._now, registry = dict(status), CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(self)
        return generate_latest(registry)

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client import core

        for name, (meaning, labels) in COUNTERS.items():
            counter = core.CounterMetricFamily(f"raven_{name}", meaning, labels=labels)
            for values, count in self._counts[name].items():
                counter.add_metric(values, count)
            yield counter
        now = self._now
        sizes = {
            "failed_plugins": len(now["failed_plugins"]),
            "reload_error": bool(now["reload_error"]),
        }
        for key, (name, meaning) in GAUGES.items():
            yield core.GaugeMetricFamily(f"raven_{name}", meaning, float((now | sizes)[key]))
        up = core.GaugeMetricFamily("raven_channel_up", "1 if it is healthy.", labels=["channel"])
        for name, each in now["channels"].items():
            up.add_metric([name], float(each["health"] == "healthy"))
        yield up
        bounds = [*(str(float(each)) for each in BUCKETS), "+Inf"]
        yield core.HistogramMetricFamily(
            "raven_turn_duration_seconds",
            "From a turn's start to its reply.",
            list(zip(bounds, accumulate(self._durations), strict=True)),
            self._seconds,
        )

    def _count_turn(self, event: TurnEnded, turn: Turn) -> None:
        channel, reply = turn.request.actor.channel, event.reply
        if len(self._channels) < MAX_LABEL_VALUES:
            self._channels.add(channel)
        label = channel if channel and channel in self._channels else "other"
        self._counts["turns"][label, reply.status] += 1
        for kind in TOKEN_KINDS:
            self._counts["tokens"][kind,] += getattr(reply.usage, f"{kind}_tokens")
        if began := turn.state.get(BEGAN):
            self._seconds += (seconds := time.monotonic() - began)
            self._durations[bisect_left(BUCKETS, seconds)] += 1
