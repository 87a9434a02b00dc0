"""A chat platform in memory, and a gateway on it."""

import asyncio
from collections import deque

from raven_channels import Transport
from raven_kernel import Actor, Busy, Incoming
from support.checks import until
from support.plugins import plugin


class Platform(Transport):
    """It delivers a message until that is acknowledged. `faults` are raised, one for each call."""

    def __init__(self, idempotent=False, **limits):
        vars(self).update(limits)
        self.idempotent = idempotent
        self.waiting, self.news = deque(), asyncio.Event()
        self.messages, self.keys, self.calls = [], {}, []
        self.faults = {"post": deque(), "edit": deque(), "upload": deque()}
        self.connections = 0

    def write(self, text, chat="a", person="ana", **fields):
        self.waiting.append(Incoming(text, chat, person, **fields))
        self.news.set()

    def texts(self, chat="a"):
        return [text for where, text in self.messages if where == chat]

    async def sees(self, count, chat="a"):
        await until(lambda: len(self.texts(chat)) >= count)
        return self.texts(chat)

    def plugin(self, name="chat", **declared):
        def register_channels():
            return {name: self}

        return plugin(name, register_channels, **declared)

    async def receive(self):
        self.connections += 1
        while True:
            self.news.clear()
            while self.waiting:
                yield self.waiting[0]
                self.waiting.popleft()
            await self.news.wait()

    async def post(self, chat, text, key):
        self._called("post")
        if not (self.idempotent and key in self.keys):
            self.keys[key] = str(len(self.messages))
            self.messages.append((chat, text))
        return self.keys[key]

    async def edit(self, chat, message, text, key):
        self._called("edit")
        self.messages[int(message)] = chat, text

    async def upload(self, chat, file, key):
        self._called("upload")
        self.messages.append((chat, file.read_bytes()))

    def _called(self, what):
        self.calls.append(what)
        if self.faults[what] and (fault := self.faults[what].popleft()):
            raise fault


def open_door(busy=Busy.INJECT):
    """A plugin that takes everybody for the owner."""

    async def admit_message(channel, message, raven):
        actor = Actor(channel=channel, chat=message.chat)
        return raven.request(
            message.text, session=f"{channel}:{message.chat}", actor=actor, busy=busy
        )

    return plugin("open_door", admit_message)
