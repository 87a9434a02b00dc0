"""Plugins with one fault for each suite. A test runs this file, and sees what fails."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from raven_direct import Direct
from raven_kernel import (
    EXECUTOR,
    SESSIONS,
    Incoming,
    Message,
    ModelError,
    ModelResponse,
    Provider,
    TextDelta,
    Usage,
    hookimpl,
)
from raven_kernel.session import MemoryStore
from raven_kernel.testing import FakeChannel
from raven_kernel.testing.contracts import (
    ChannelContract,
    ProviderContract,
    SandboxContract,
    StoreContract,
)


def faulty(provides=(), **hooks):
    marked = {name: hookimpl(function) for name, function in hooks.items()}
    return SimpleNamespace(name="faulty", provides=provides, **marked)


class TrustsHalfAnAnswer(Provider):
    """It is its own vendor."""

    name = "faulty"

    def __init__(self):
        self.heard, self.answer = [], None

    async def complete(self, request, emit):
        messages = [(each.content, each.calls, each.images) for each in request.messages]
        images = [image.data for each in request.messages for image in each.images]
        self.heard.append(f"{request.system} {request.tools} {messages} {images}")
        if self.answer is None:
            await asyncio.sleep(request.model.timeout_seconds)
            raise ModelError("timeout", "silence")
        if isinstance(self.answer, ModelError):
            raise self.answer
        await emit(TextDelta(self.answer.message.text))
        return self.answer

    def says(self, text, calls, finish):
        message = Message("assistant", text, calls=tuple(calls))
        self.answer = ModelResponse(message, Usage(100, 7), finish)

    def breaks_off(self, text):
        self.says(text, (), "stop")

    def fails(self, kind):
        self.answer = ModelError(kind, "no")

    def stalls(self):
        self.answer = None

    def requests(self):
        return self.heard


class TestProvider(ProviderContract):
    plugin = faulty(register_providers=lambda: [TrustsHalfAnAnswer()])

    @pytest.fixture
    def vendor(self, raven):
        raven.settings["model"] = "faulty/test"
        return raven.app.models.providers["faulty"]


class TakesTheTextForAnId(FakeChannel):
    async def receive(self):
        async for message in super().receive():
            yield replace(message, id=message.text)


class TestChannel(ChannelContract):
    plugin = faulty(register_channels=lambda: {"faulty": TakesTheTextForAnId(stays_open=True)})

    @pytest.fixture
    def person(self, raven):
        channel = raven.app.delivery.outlets["faulty"]
        return SimpleNamespace(
            writes=lambda chat, text: channel.incoming.append(Incoming(text, chat)),
            reads=lambda chat: [reply.text for where, reply in channel.sent if where == chat],
        )


class IgnoresCase(MemoryStore):
    async def read(self, name):
        return await super().read(name.lower())


class TestStore(StoreContract):
    plugin = faulty([SESSIONS], register_services=lambda: {SESSIONS: IgnoresCase()})
    lasting = False


class LosesStderrAndHoldsNothing(Direct):
    sandboxed = True

    async def start(self, command):
        return await super().start(replace(command, line=f"exec 2>/dev/null; {command.line}"))


class TestExecutor(SandboxContract):
    plugin = faulty([EXECUTOR], register_services=lambda: {EXECUTOR: LosesStderrAndHoldsNothing()})
