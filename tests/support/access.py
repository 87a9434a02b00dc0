"""A gateway with `access` on two platforms, and people who write to it."""

import asyncio
import json
import re
from contextlib import asynccontextmanager

from click.testing import CliRunner

from raven_access.command import pair as pair_command
from raven_gateway import Gateway
from raven_kernel import CLOCK, Message, ModelResponse, Provider
from raven_kernel.testing import MovableClock, call
from support.gateway import Platform

GROUP = {"chat": "room", "private": False, "addressed": True}


class Obedient(Provider):
    """`use NAME {…}` calls that tool and answers with its result. Otherwise it repeats."""

    name = "obedient"

    def __init__(self):
        self.requests, self.go = [], asyncio.Event()
        self.go.set()

    async def complete(self, request, emit):
        self.requests.append(request)
        last = request.messages[-1]
        await self.go.wait()
        if order := last.role == "user" and re.match(r"use (\w+) ?(.*)", last.text):
            return ModelResponse(call(order[1], **json.loads(order[2] or "{}")))
        return ModelResponse(Message("assistant", f"re: {last.text[:500]}"))

    @property
    def seen(self):
        """All that the newest request held."""
        request = self.requests[-1]
        return "\n".join([request.system, *(each.content for each in request.messages)])


class Town:
    """Ana owns `chat:ana`. A person's private chat has their name."""

    def __init__(self):
        self.chat, self.mail = Platform(), Platform()
        self.model, self.clock = Obedient(), MovableClock()

    @asynccontextmanager
    async def open(self, *plugins, settings=(), **access):
        access = {"owners": ["chat:ana"], **access}
        async with Gateway(
            model=self.model,
            plugins=[self.chat.plugin(), self.mail.plugin("mail"), *plugins],
            only=["sessions"],
            without=["control"],
            settings={f"plugins.access.{k}": v for k, v in access.items()} | dict(settings),
            services={CLOCK: self.clock},
        ) as self.gateway:
            yield self.gateway

    def write(self, person, text, on=None, **fields):
        (on or self.chat).write(text, person=person, **{"chat": person, **fields})

    async def says(self, person, text, on=None, **fields):
        """What that chat gets, until all is quiet."""
        on, chat = on or self.chat, fields.get("chat", person)
        before = len(on.texts(chat))
        self.write(person, text, on, **fields)
        await self.quiet()
        return "\n".join(map(str, on.texts(chat)[before:]))

    async def until(self, condition):
        async with asyncio.timeout(30):
            while not condition():
                await asyncio.sleep(0.002)

    async def quiet(self):
        """Nothing is left to do, but for turns that wait for a person or for the model."""
        await self.until(lambda: not (self.chat.waiting or self.mail.waiting))
        async with asyncio.timeout(30):
            while True:
                pending = self.gateway.questions.pending.values()
                asked = sum(not each.answer.done() for each in pending)
                counts = await self.gateway.mailbox.counts()
                is_held = counts["inbox"] == asked or not self.model.go.is_set()
                if is_held and not counts["outbox"]:
                    return
                await asyncio.sleep(0.002)


def pair(*arguments):
    """`raven pair`, in this process."""
    return CliRunner().invoke(pair_command, arguments, catch_exceptions=False).output


def listed(kind):
    return [each for each in json.loads(pair("list", "--json")) if each["kind"] == kind]


def code_in(text):
    return re.search(r"[A-Z2-9]{4}(-[A-Z2-9]{4})+", text)[0]
