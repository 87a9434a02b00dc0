"""Gets letters to one platform, part by part, and shows an answer while it is written."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from string import ascii_letters, digits
from typing import TypeVar

from raven_channels.letters import Letter, RetryLater, Undeliverable
from raven_channels.splitting import split
from raven_channels.transport import Transport
from raven_kernel import Clock, Event, ModelStarted, TextDelta, TurnStarted, in_thread

T = TypeVar("T")

CALL_SECONDS = 60
UPLOAD_SECONDS = 600
TYPING_SECONDS = 4
KEY_LETTERS, LONGEST_WORD = f"{ascii_letters}{digits}_-+/=", 12


@dataclass
class Preview:
    """`message` is as a letter's `preview`. The lock is held while the platform is called."""

    chat: str
    key: str
    words: list[str] = field(default_factory=list)
    message: str | None = None
    calling: asyncio.Lock = field(default_factory=asyncio.Lock)
    task: asyncio.Task[None] | None = None


class Postman:
    def __init__(
        self, transport: Transport, clock: Clock, mask: Callable[[str], str] = str
    ) -> None:
        """`mask` is for previews. A letter is sent as it is."""
        self.transport, self._clock, self._mask = transport, clock, mask
        self._previews: dict[str, Preview] = {}
        self._not_before: dict[str, float] = {}

    async def deliver(self, letter: Letter) -> AsyncIterator[Letter]:
        """Yields the letter as it stands after each part that has arrived."""
        transport, chat = self.transport, letter.chat
        if letter.files and transport.encloses_files:
            if not letter.sent:
                whole = transport.enclose(chat, letter.text, letter.files, f"{letter.key}-0")
                await self._call(chat, whole, UPLOAD_SECONDS)
                yield replace(letter, sent=1)
            return
        # Measuring a part may mean formatting it, which for dense markup would stall other chats.
        texts = split(letter.text, transport.limit, transport.size)
        parts: list[str | Path] = [*await in_thread(lambda: list(texts)), *letter.files]
        for number, each in enumerate(parts[letter.sent :], letter.sent):
            key = f"{letter.key}-{number}"
            if not isinstance(each, str):
                await self._call(chat, transport.upload(chat, each, key), UPLOAD_SECONDS)
            elif number or letter.preview is None or transport.edit_seconds is None:
                await self._call(chat, transport.post(chat, each, key))
            else:
                if not (message := letter.preview):
                    # A platform that knows the key gives the old preview's id, and posts nothing.
                    message = await self._call(chat, transport.post(chat, each, key))
                    yield (letter := replace(letter, preview=message))
                try:
                    await self._call(chat, transport.edit(chat, message, each, f"{key}-last"))
                except Undeliverable:  # somebody has deleted the preview
                    await self._call(chat, transport.post(chat, each, f"{key}-anew"))
            yield (letter := replace(letter, sent=number + 1))

    def show(self, chat: str, key: str, event: Event) -> None:
        """Takes a turn's events, and never waits for the platform."""
        if isinstance(event, TurnStarted):
            begun = self._previews[key] = Preview(chat, key)
            begun.task = asyncio.create_task(self._keep_up(begun))
        elif preview := self._previews.get(key):
            if isinstance(event, TextDelta):
                preview.words.append(event.text)
            elif isinstance(event, ModelStarted):
                preview.words.clear()

    async def end_preview(self, key: str) -> str | None:
        """What the turn's letter is to have as its `preview`."""
        if (preview := self._previews.pop(key, None)) is None or preview.task is None:
            return None
        with suppress(TimeoutError):
            # An edit that is still on its way could land after the last one.
            async with asyncio.timeout(CALL_SECONDS / 2):
                await preview.calling.acquire()
        preview.task.cancel()
        return preview.message

    def close(self) -> None:
        for preview in self._previews.values():
            if preview.task:
                preview.task.cancel()

    async def _keep_up(self, preview: Preview) -> None:
        transport, shown, typed_at = self.transport, "", 0.0
        if transport.edit_seconds is None and type(transport).typing is Transport.typing:
            return
        while True:
            # A preview is a courtesy: the letter is what counts, and reports its own failures.
            with suppress(Exception):
                if (now := self._now()) - typed_at >= TYPING_SECONDS:
                    typed_at = now
                    await self._call(preview.chat, transport.typing(preview.chat))
            with suppress(Exception):
                if transport.edit_seconds is not None:
                    parts = split(self._so_far(preview), transport.limit, transport.size)
                    if (text := await in_thread(next, parts, shown)) != shown:
                        await self._put(preview, text)
                        shown = text
            await self._clock.sleep(transport.edit_seconds or TYPING_SECONDS)

    def _so_far(self, preview: Preview) -> str:
        """A long last word waits, since a key can be masked only when it is whole."""
        text = self._mask("".join(preview.words))
        before = text.rstrip(KEY_LETTERS)
        return before if len(text) - len(before) > LONGEST_WORD else text

    async def _put(self, preview: Preview, text: str) -> None:
        transport, chat, key = self.transport, preview.chat, f"{preview.key}-0"
        async with preview.calling:
            if preview.message:
                key += f"-{sha256(text.encode()).hexdigest()[:12]}"
                await self._call(chat, transport.edit(chat, preview.message, text, key))
            elif preview.message is None:
                # If this fails it may still have arrived, so it is not tried again.
                preview.message = ""
                preview.message = await self._call(chat, transport.post(chat, text, key))

    async def _call(self, chat: str, call: Awaitable[T], seconds: float = CALL_SECONDS) -> T:
        """A wait that the platform has asked for holds for every call about that chat."""
        if (left := self._not_before.get(chat, 0) - self._now()) > 0:
            getattr(call, "close", lambda: None)()
            raise RetryLater(left)
        self._not_before.pop(chat, None)
        try:
            async with asyncio.timeout(seconds):
                return await call
        except RetryLater as wait:
            self._not_before[chat] = self._now() + wait.seconds
            raise

    def _now(self) -> float:
        return self._clock.now().timestamp()
