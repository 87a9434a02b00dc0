"""Gives each turn a recorder, and a file to write in."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC
from itertools import count
from pathlib import Path

from raven_kernel import (
    REDACTOR,
    Event,
    HookResult,
    Json,
    Raven,
    RavenError,
    SessionDeleted,
    Turn,
    TurnEnded,
    TurnStarted,
    in_thread,
    tr,
)
from raven_tracing.holds import hold
from raven_tracing.layout import files_of, marker_of, stem_of, traces_folder
from raven_tracing.recorder import Recorder
from raven_tracing.segment import Segment
from raven_tracing.settings import Settings

KEPT_IN_MEMORY = 128
KEY = "tracing"
HOLD = "tracing.hold"
RECLAIM_EVERY_SECONDS = 3600
RECLAIM_AT_EXIT_SECONDS = 2


class Tracer:
    """Each of `sinks` gets the spans of a turn as it ends, as they are in the file."""

    def __init__(self, raven: Raven, settings: Settings) -> None:
        self._raven, self._settings = raven, settings
        self._segments: dict[str, Segment] = {}
        self._reclaiming: asyncio.Task[None] | None = None
        self.sinks: list[Callable[[list[Json]], None]] = []

    async def see(self, event: Event, turn: Turn | None) -> None:
        if turn is None:
            if isinstance(event, SessionDeleted):
                await in_thread(self._forget, event.session)
            return
        try:
            if isinstance(event, TurnStarted) and not turn.request.ephemeral:
                self._begin(turn)
            if recorder := turn.state.get(KEY):
                recorder.see(event)
        except OSError as error:
            # The kernel tells the person, and calls this hook no more in this turn.
            turn.state.pop(KEY, None)
            self._release(turn)
            self._segments.pop(turn.request.session, None)
            text = tr("The turn is not traced: {why}.", why=error.strerror)
            raise RavenError(text) from None
        if recorder and isinstance(event, TurnEnded):
            self._release(turn)
            for sink in self.sinks:
                sink(recorder.written())

    def watch_hook(self, seen: HookResult) -> None:
        if (turn := seen.arguments.get("turn")) and (recorder := turn.state.get(KEY)):
            recorder.hook(seen)

    async def close(self) -> None:
        """A one-shot may be over before the reclaiming that it began."""
        if self._reclaiming:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._reclaiming, RECLAIM_AT_EXIT_SECONDS)

    def _begin(self, turn: Turn) -> None:
        try:
            segment = self._segment(turn.request.session)
            turn.state[HOLD] = hold(segment.path)
            if not segment.is_current():  # reclaimed just before it was held
                segment = self._segments[turn.request.session] = Segment(segment.path, segment.mask)
            turn.state[KEY] = Recorder(turn, segment, turn.state[HOLD])
        finally:
            # Also on a full disk, where it is needed most.
            with suppress(OSError):
                if self._claim_reclaiming():
                    self._reclaiming = asyncio.create_task(self._reclaim())

    def _release(self, turn: Turn) -> None:
        if held := turn.state.pop(HOLD, None):
            held.close()

    def _claim_reclaiming(self) -> bool:
        marker, now = marker_of(self._raven.home), self._raven.clock.now().timestamp()
        try:
            if abs(now - marker.stat().st_mtime) < RECLAIM_EVERY_SECONDS:
                return False
            due = True
        except FileNotFoundError:
            due = len(os.listdir(marker.parent)) > 1  # a new home has only today's folder
            marker.touch(0o600)
        os.utime(marker, (now, now))
        return due

    async def _reclaim(self) -> None:
        from raven_tracing.retention import reclaim

        raven = self._raven
        try:
            await in_thread(reclaim, raven.home, self._settings, raven.clock.now())
        except OSError as error:
            await raven.report(KEY, tr("old traces could not be removed"), error, None)

    def _segment(self, session: str) -> Segment:
        day = traces_folder(self._raven.home) / f"{self._raven.clock.now().astimezone(UTC):%F}"
        segment = self._segments.pop(session, None)
        if not (segment and segment.path.parent == day and segment.is_current()):
            segment = self._open(day, session, fresh=False)
        # Twice the opening, or a history longer than the limit would be copied at every turn.
        if segment.size > max(self._settings.file_megabytes * 1e6, 2 * segment.opening):
            segment = self._open(day, session, fresh=True)
        self._segments[session] = segment
        if len(self._segments) > KEPT_IN_MEMORY:
            del self._segments[next(iter(self._segments))]
        return segment

    def _open(self, day: Path, session: str, fresh: bool) -> Segment:
        stem = stem_of(session)
        free = next(n for n in count(1) if not (day / f"{stem}.{n}.jsonl").exists())
        redactor = self._raven.find(REDACTOR)
        path = day / f"{stem}.{free if fresh else max(free - 1, 1)}.jsonl"
        return Segment(path, redactor.mask if redactor else str)

    def _forget(self, session: str) -> None:
        self._segments.pop(session, None)
        for file in files_of(self._raven.home, session):
            file.unlink(missing_ok=True)
