"""Runs one batch of a job under its lock, and keeps the score."""

import asyncio
from dataclasses import replace

from raven_kernel import REDACTOR, ModelError, Raven, RavenError, explain, shorten, tr
from raven_upkeep.jobs import Batch, Job, Outcome, Place
from raven_upkeep.state import Record, State, rest_after

BATCH_SECONDS = 600
CAPPED_REST_SECONDS = 1800
POLL_SECONDS = 0.1


class Batches:
    def __init__(self, raven: Raven, state: State) -> None:
        self._raven, self._state = raven, state
        self.running: set[Batch] = set()

    async def run(self, job: Job, outcome: Outcome, place: Place) -> None:
        """Only the foreground waits for a lock, and tries a job that is resting."""
        name = outcome.job
        try:
            while not (lock := self._state.lock_job(name)) and place == "foreground":
                await asyncio.sleep(POLL_SECONDS)
        except OSError as error:
            outcome.status, outcome.reason = "failed", explain(error)
            return
        if not lock:
            outcome.status = "postponed"
            return
        with lock:
            record = self._state.read(name)
            if place != "foreground" and record.rests(self._raven.clock.now().timestamp()):
                outcome.status, outcome.reason = "failed", record.error
                return
            await self._attempt(job, Batch(self._raven, name, place), outcome)
            if (scored := self._score(record, outcome, place)) != record:
                self._state.write(name, scored)

    async def _attempt(self, job: Job, batch: Batch, outcome: Outcome) -> None:
        services = len(self._raven.services)
        batch.task = asyncio.create_task(_limited(job, batch))
        self.running.add(batch)
        try:
            outcome.status = "waiting" if await batch.task else "done"
        except asyncio.CancelledError:
            if (own := asyncio.current_task()) and own.cancelling():
                raise
            outcome.status = "postponed"
        except Exception as error:
            # A job's plugin stops before this one, and takes what the job uses with it.
            if len(self._raven.services) < services:
                outcome.status = "postponed"
                return
            capped = isinstance(error, ModelError) and error.kind == "cap"
            outcome.status = "capped" if capped else "failed"
            redactor, why = self._raven.find(REDACTOR), explain(error)
            outcome.reason = shorten(redactor.mask(why) if redactor else why, 1000)
        finally:
            self.running.discard(batch)
            outcome.model_calls += batch.model_calls
            outcome.usage += batch.usage

    def _score(self, record: Record, outcome: Outcome, place: Place) -> Record:
        now = self._raven.clock.now().timestamp()
        match outcome.status:
            case "failed":
                return replace(
                    record,
                    failures=record.failures + 1,
                    error=outcome.reason,
                    told=record.told or place == "foreground",
                    rests_until=now + rest_after(record.failures + 1),
                )
            case "capped":
                return replace(record, rests_until=now + CAPPED_REST_SECONDS)
            case "postponed":
                return record
        return Record(cuts=record.cuts, cut_at=record.cut_at)


async def _limited(job: Job, batch: Batch) -> bool:
    try:
        async with asyncio.timeout(BATCH_SECONDS) as limit:
            return await job(batch)
    except TimeoutError:
        if limit.expired():
            text = tr("One batch took over {seconds} s.", seconds=BATCH_SECONDS)
            raise RavenError(text) from None
        raise
