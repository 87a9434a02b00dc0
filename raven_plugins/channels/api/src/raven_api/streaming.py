"""Server-sent events. What has been sent cannot be taken back, so text is held while in doubt."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import suppress

from aiohttp import web

from raven_api.answers import Completion, content_of, facts_of
from raven_api.errors import ApiError
from raven_kernel import Event, Json, MessageAdded, ModelStarted, Reply, TextDelta, Turn, tr

MAY_CHANGE_THE_ANSWER = ("after_iteration", "after_send")


class Preview:
    """The part of a running turn's text that is safe to send.

    A step's first `hold` characters wait, since a remark before a tool call looks like an answer.
    """

    def __init__(self, hold: int) -> None:
        self._hold = hold
        self._held = self._gap = ""
        self._shown: list[str] = []
        self._ready: list[str] = []
        self._voided = False
        self.news = asyncio.Event()

    def see(self, event: Event, turn: Turn) -> None:
        if self._voided:
            return
        match event:
            case TextDelta() if not any(map(turn.raven.hooks.chain, MAY_CHANGE_THE_ANSWER)):
                self._add(event.text)
            case ModelStarted():
                self._held, self._voided = "", bool(self._shown)
            case MessageAdded() if event.message.calls and self._shown:
                self._shown, self._gap = [], "\n\n"

    def take(self) -> str:
        self.news.clear()
        ready, self._ready = self._ready, []
        return "".join(ready)

    def rest_of(self, answer: str) -> str | None:
        """`None` if the answer does not begin as it was shown."""
        if not (shown := "".join(self._shown)):
            return answer and self._gap + answer
        return answer.lstrip()[len(shown) :] if answer.lstrip().startswith(shown) else None

    def _add(self, text: str) -> None:
        """Space at either end waits too: a provider may trim it from the whole message."""
        self._held += text if self._shown or self._held else text.lstrip()
        if (self._shown or len(self._held) >= self._hold) and text.strip():
            piece = self._held.rstrip()
            self._held = self._held[len(piece) :]
            self._shown.append(piece)
            self._ready.append(self._gap + piece)
            self._gap = ""
            self.news.set()


class Stream:
    """It opens with its first bytes, so that a turn that fails early gets a true HTTP status."""

    def __init__(
        self,
        http: web.Request,
        completion: Completion,
        preview: Preview,
        headers: Mapping[str, str],
    ) -> None:
        self._http, self._completion, self._preview = http, completion, preview
        unbuffered = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        self.response = web.StreamResponse(headers={**headers, **unbuffered})
        self.response.content_type = "text/event-stream"

    async def follow(self, turn: asyncio.Task[Reply], keep_alive: float, usage: bool) -> None:
        preview = self._preview
        turn.add_done_callback(lambda _: preview.news.set())
        while not turn.done():
            with suppress(TimeoutError):
                async with asyncio.timeout(keep_alive):
                    await preview.news.wait()
            if text := preview.take():
                await self._say(text)
            elif not turn.done():
                await self._write(b": keep-alive\n\n")
        try:
            await self._finish(turn.result(), usage)
        except ApiError as error:
            if not self.response.prepared:
                raise
            await self._send(error.body())

    async def _finish(self, reply: Reply, usage: bool) -> None:
        if (rest := self._preview.rest_of(answer := content_of(reply))) is None:
            text = tr("The answer was begun anew, so the text that was sent is void.")
            error = ApiError(502, "incomplete", text)
            error.details["raven"] = facts_of(reply) | {"text": answer}
            raise error
        await self._say(self._preview.take() + rest)
        await self._send(self._completion.last_chunk(reply))
        if usage:
            await self._send(self._completion.usage_chunk(reply))
        await self._write(b"data: [DONE]\n\n")

    async def _say(self, text: str) -> None:
        if text:
            await self._send(self._completion.chunk({"content": text}))

    async def _send(self, event: Json) -> None:
        await self._write(f"data: {json.dumps(event)}\n\n".encode())

    async def _write(self, data: bytes) -> None:
        if not self.response.prepared:
            await self.response.prepare(self._http)
            await self._send(self._completion.chunk({"role": "assistant", "content": ""}))
        await self.response.write(data)
