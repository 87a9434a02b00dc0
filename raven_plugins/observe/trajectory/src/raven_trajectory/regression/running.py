"""Replays a case, and says how that differs from what it expects."""

import asyncio
import json
from collections.abc import Callable, Collection, Iterator
from operator import contains, eq
from pathlib import Path
from typing import Any

from raven_kernel import (
    Event,
    HookResult,
    Raven,
    RavenError,
    TurnStarted,
    explain,
    hookimpl,
    name_of,
    shorten,
    tr,
    visible,
)
from raven_trajectory.bundle import Bundle
from raven_trajectory.comparing import Paths, neutral
from raven_trajectory.outcome import Outcome
from raven_trajectory.player import Plan, places_of
from raven_trajectory.regression.clean_room import clean_room
from raven_trajectory.regression.schemas import Check, Expectation, Place, read
from raven_trajectory.replay_command import SHOWN_CHARACTERS, describe
from raven_trajectory.replaying import check_whole, replay

TESTS: dict[str, Callable[[Any, Any], bool]] = {
    "contains": contains,
    **dict.fromkeys(("equals", "name_equals", "params_equal"), eq),
    "not_contains": lambda live, value: value not in live,
}


class Witness:
    """A plugin that notes what broke: a bug also vanishes when its plugin no longer runs."""

    name = "regression"

    def __init__(self, plugins: Collection[str]) -> None:
        self._plugins = plugins
        self.faults: dict[str, str] = {}
        self.places: list[dict[str, str]] = []

    @hookimpl
    async def on_event(self, event: Event, raven: Raven) -> None:
        if isinstance(event, TurnStarted):
            self.places.append(places_of(raven))
            raven.hooks.watchers.append(self._watch)
            for name, plugin in raven.plugins.items():
                if plugin.state == "failed" and name in self._plugins:
                    self.faults[name] = plugin.error or ""

    def _watch(self, seen: HookResult) -> None:
        if seen.error and seen.plugin in self._plugins:
            self.faults.setdefault(seen.plugin, f"{seen.hook}: {explain(seen.error)}")


def failures_of(folder: Path) -> list[str]:
    """Empty if the case passes."""
    try:
        return list(map(visible, _failures(folder)))
    except RavenError as error:
        return [visible(str(error))]


def _failures(folder: Path) -> list[str]:
    expected = read(Expectation, folder / "expect.yaml")
    check_whole(cassette := Bundle.load(folder / "cassette"))
    setups = [trace.payloads.setup(trace.turn.setup) for trace in cassette.traces]
    witness = Witness({*map(name_of, expected.plugins), *(p for e in setups for p in e.plugins)})
    plan = Plan(expected.mode == "strict", keep={check.index for check in expected.checks})
    plugins = [folder / each if each.endswith(".py") else each for each in expected.plugins]
    # With a factory the thread keeps its own loop, which other tests may share.
    with clean_room() as room, asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        options = {"plugins": [*plugins, witness], "settings": expected.settings, "workspace": room}
        outcome = runner.run(replay(cassette.traces, plan, options))
    paths = neutral(*(setup.places for setup in setups), *witness.places)
    failures = [
        *(tr("The plugin {name} failed: {why}", name=n, why=w) for n, w in witness.faults.items()),
        *_misplaced(expected.divergence, outcome),
        *(text for check in expected.checks for text in _unmet(check, outcome, paths)),
    ]
    return failures and failures + outcome.notes


def _misplaced(place: Place | None, outcome: Outcome) -> Iterator[str]:
    first = next(iter(outcome.divergences), None)
    if place is None:
        if first:
            yield tr("Expected no divergence, but found {found}", found=describe(first))
    elif first is None:
        yield tr(
            "Expected a divergence at {place}, but the replay did just what was recorded.",
            place=place,
        )
    elif not place.holds(first):
        yield tr(
            "Expected the first divergence at {place}, but found {found}",
            place=place,
            found=describe(first),
        )


def _unmet(check: Check, outcome: Outcome, paths: Paths) -> Iterator[str]:
    value = paths(check.value)
    try:
        live = paths(_live(check, outcome))
    except LookupError:
        shown = tr("nothing: the replay did not get there")
    else:
        if TESTS[check.op](live, value):
            return
        shown = _shown(live, around=value)
    yield tr(
        "A check failed at {place}\n  expected: {op} {value}\n  live:     {live}",
        place=f"{check.call} {check.index}" + f", message {check.message}" * (check.call == "llm"),
        op=check.op,
        value=_shown(value),
        live=shown,
    )


def _live(check: Check, outcome: Outcome) -> Any:
    if check.call == "llm":
        message = outcome.requests[check.index][check.message]
        return message.text if check.op == "equals" else message.content
    if check.call == "tool":
        call = outcome.calls[check.index]
        return call.name if check.op == "name_equals" else call.arguments
    # A turn that the replay cut off has an empty reply, which would pass any not_contains.
    ended = outcome.replies[-1].status == "answered"
    cut_off = outcome.stopped and not ended and outcome.divergences[-1].kind != "reply"
    return outcome.replies[: -1 if cut_off else None][check.index].text


def _shown(value: Any, around: Any = None) -> str:
    if isinstance(value, str) and around and (start := value.find(around)) > SHOWN_CHARACTERS // 2:
        value = "…" + value[start - SHOWN_CHARACTERS // 4 :]
    return shorten(json.dumps(value, ensure_ascii=False), SHOWN_CHARACTERS)
