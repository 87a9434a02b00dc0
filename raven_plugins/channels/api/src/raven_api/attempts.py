"""Runs requests so that a client's second try never runs a tool again."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from hashlib import sha256
from os import fsencode
from typing import Self

from aiohttp import web

from raven_api.errors import ApiError, invalid
from raven_gateway import Gateway
from raven_kernel import SESSIONS, Event, RavenError, Reply, ToolStarted, Turn, TurnRequest, tr

REMEMBERED = MOST_OPEN = 1000
Watcher = Callable[[Event, Turn], None]


@dataclass(frozen=True)
class Mark:
    """What the tries of one request share. OpenAI's clients send no key, but count their tries."""

    digest: str
    keyed: bool
    retried: bool

    @classmethod
    def of(cls, http: web.Request, body: bytes) -> Self:
        key = http.headers.get("Idempotency-Key", "")
        retried = http.headers.get("x-stainless-retry-count", "0") != "0"
        return cls(sha256(fsencode(key) + b"\n" + body).hexdigest()[:16], bool(key), retried)


@dataclass
class Attempt:
    id: str
    watcher: Watcher | None
    running: asyncio.Task[Reply] | None
    answer: Reply | None = None
    used_a_tool: bool = False


class Attempts:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._running: dict[str, Attempt] = {}
        self._recent: dict[str, Attempt] = {}

    def hear(self, event: Event, turn: Turn | None) -> None:
        if turn and (attempt := self._running.get(turn.request.id)):
            attempt.used_a_tool |= isinstance(event, ToolStarted)
            if attempt.watcher:
                attempt.watcher(event, turn)

    async def run(self, request: TurnRequest, mark: Mark, watcher: Watcher | None) -> Reply:
        if mark.keyed:
            request = replace(request, id=mark.digest)
        elif mark.retried and not request.ephemeral:
            request = await self._as_left_by_a_crash(request)
        if (mark.keyed or mark.retried) and (earlier := await self._ended(mark)):
            if earlier.answer:
                return earlier.answer
            if request.ephemeral and earlier.used_a_tool:
                text = tr(
                    "An earlier try of this request used tools and did not finish, so it is not "
                    "run again. With `user`, a second try goes on where the first stopped."
                )
                raise ApiError(409, "already_tried", text)
            request = replace(request, id=earlier.id)
        return await self._attempt(request, mark, watcher)

    def delivered(self, mark: Mark) -> None:
        """Without a key, the same words after this are a new request."""
        attempt = self._recent.get(mark.digest)
        if attempt and not (mark.keyed or attempt.running):
            del self._recent[mark.digest]

    async def _ended(self, mark: Mark) -> Attempt | None:
        while (earlier := self._recent.get(mark.digest)) and earlier.running:
            await asyncio.wait([earlier.running])
        return earlier

    async def _attempt(self, request: TurnRequest, mark: Mark, watcher: Watcher | None) -> Reply:
        if len(self._running) >= MOST_OPEN and not self._gateway.raven.command_in(request.text):
            text = tr("{most:,} requests already run or wait. Try again later.", most=MOST_OPEN)
            raise ApiError(429, "busy", text, retry=True)
        try:
            task = self._gateway.submit(request)
        except RavenError as error:
            if self._gateway.inbox.closing:
                raise ApiError(503, "stopping", str(error), retry=True) from None
            raise invalid("messages", str(error)) from None

        def settle(task: asyncio.Task[Reply]) -> None:
            self._running.pop(attempt.id, None)
            attempt.running = attempt.watcher = None
            ended_well = not (task.cancelled() or task.exception())
            if ended_well and task.result().status in ("answered", "needs_approval"):
                attempt.answer = task.result()

        self._recent.pop(mark.digest, None)
        attempt = Attempt(request.id, watcher, task)
        self._recent[mark.digest] = self._running[request.id] = attempt
        if len(self._recent) > REMEMBERED:
            del self._recent[next(iter(self._recent))]
        task.add_done_callback(settle)
        return await task

    async def _as_left_by_a_crash(self, request: TurnRequest) -> TurnRequest:
        """The session's unfinished last turn, if that began with the same message."""
        messages = (await self._gateway.raven.service(SESSIONS).read(request.session)).messages
        last = next((e for e in reversed(messages) if e.role == "user" and e.text), None)
        if not last or (messages[-1].role == "assistant" and not messages[-1].calls):
            return request
        same = (last.text, last.images) == (request.text, request.images)
        return replace(request, id=last.turn) if same else request
