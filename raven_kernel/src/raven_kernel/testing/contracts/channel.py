"""What every channel must do."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import ClassVar, Protocol, cast

import pytest

from raven_kernel.delivery import Channel, Incoming
from raven_kernel.testing.contracts.base import Contract, until
from raven_kernel.testing.harness import Harness
from raven_kernel.testing.stand_ins import say
from raven_kernel.threads import in_thread
from raven_kernel.turns import Actor, Reply, new_id

AWKWARD = 'Grüße, 世界 🐦\n<b>a & b</b> "c" \\n %s {d} $HOME'


class Person(Protocol):
    """The far side: somebody with two private chats."""

    def writes(self, chat: str, text: str) -> None:
        """Send a message. It runs in a thread, so it may wait for the channel to connect."""

    def reads(self, chat: str) -> Sequence[str]:
        """The messages from Raven that the chat shows now, oldest first."""


class ChannelContract(Contract):
    """Override the fixture `person`. `channel_name` is the plugin's name by default."""

    channel_name: ClassVar[str] = ""
    chats: ClassVar[tuple[str, str]] = ("main", "other")

    @pytest.fixture
    def person(self) -> Person:
        """Start a stand-in for the platform, and point the plugin at it through `raven.use`."""
        pytest.fail(f"{type(self).__name__} needs a fixture `person` that gives a Person.", False)

    @pytest.fixture
    def channel(self, raven: Harness, person: Person) -> Channel:
        name = self.channel_name or self.plugin_name
        assert name in raven.app.plugins[self.plugin_name].parts.get("channels", ())
        return cast(Channel, raven.app.delivery.outlets[name])

    async def test_a_message_arrives_as_written(self, channel: Channel, person: Person) -> None:
        [message] = await _exchange(channel, person, (self.chats[0], AWKWARD))
        assert (message.chat, message.text, message.private) == (self.chats[0], AWKWARD, True)

    async def test_messages_keep_their_chat_and_their_order(
        self, channel: Channel, person: Person
    ) -> None:
        written = [(self.chats[n % 2], f"message {n}") for n in range(6)]
        heard = await _exchange(channel, person, *written)
        for chat in self.chats:
            assert [each.text for each in heard if each.chat == chat] == [
                text for where, text in written if where == chat
            ]

    async def test_the_same_words_twice_are_two_messages(
        self, channel: Channel, person: Person
    ) -> None:
        """Raven takes a message with a known id for a repeat."""
        heard = await _exchange(channel, person, *[(chat, "yes") for chat in self.chats * 2])
        assert len({(each.chat, each.id) for each in heard}) == 4

    async def test_can_listen_again_and_then_repeats_nothing_as_new(
        self, channel: Channel, person: Person
    ) -> None:
        [first] = await _exchange(channel, person, (self.chats[0], "first"))
        async with _listening(channel) as heard:
            await in_thread(person.writes, self.chats[0], "second")
            await until(lambda: "second" in [each.text for each in heard])
        assert [each.text for each in heard if each.id != first.id] == ["second"]

    async def test_a_reply_reaches_its_own_chat_as_written(
        self, channel: Channel, person: Person
    ) -> None:
        sent = dict(zip(self.chats, [AWKWARD, "for the other"], strict=True))
        for chat, text in sent.items():
            await channel.send(chat, _reply(text))
        await until(lambda: all(map(person.reads, self.chats)))
        for chat, text in sent.items():
            assert list(person.reads(chat)) == [text]

    async def test_a_long_reply_may_be_split_but_loses_nothing(
        self, channel: Channel, person: Person
    ) -> None:
        words = [f"word{n}" for n in range(3000)]
        await channel.send(self.chats[0], _reply(" ".join(words)))
        await channel.send(self.chats[0], _reply("end"))
        await until(lambda: "end" in person.reads(self.chats[0]))
        assert "".join("".join(person.reads(self.chats[0])).split()) == "".join([*words, "end"])

    async def test_takes_replies_without_text(self, channel: Channel, person: Person) -> None:
        await channel.send(self.chats[0], replace(_reply(""), status="failed", error="No model"))
        await channel.send(self.chats[0], replace(_reply(""), status="cancelled"))
        await channel.send(self.chats[0], _reply("Here again"))
        await until(lambda: "Here again" in person.reads(self.chats[0]))

    async def test_a_turns_reply_is_shown_once_whatever_was_streamed(
        self, raven: Harness, channel: Channel, person: Person
    ) -> None:
        raven.model.steps.append(say("The answer is 4"))
        actor = Actor(channel=self.channel_name or self.plugin_name, chat=self.chats[0])
        await raven.app.run("Hello", actor=actor)
        await until(lambda: "The answer is 4" in person.reads(actor.chat))
        assert "".join(person.reads(actor.chat)).count("The answer is 4") == 1

    async def test_is_not_heard_by_itself(self, channel: Channel, person: Person) -> None:
        async with _listening(channel) as heard:
            await channel.send(self.chats[0], _reply("from Raven"))
            await in_thread(person.writes, self.chats[0], "from the person")
            await until(lambda: "from the person" in [each.text for each in heard])
        assert len(heard) == 1


def _reply(text: str) -> Reply:
    return Reply(text=text, session="test", trace=new_id())


async def _exchange(channel: Channel, person: Person, *written: tuple[str, str]) -> list[Incoming]:
    async with _listening(channel) as heard:
        for chat, text in written:
            await in_thread(person.writes, chat, text)
        await until(lambda: len(heard) >= len(written))
    return heard


@asynccontextmanager
async def _listening(channel: Channel) -> AsyncIterator[list[Incoming]]:
    heard: list[Incoming] = []

    async def listen() -> None:
        async for message in channel.receive():
            heard.append(message)

    listener = asyncio.create_task(listen())
    await asyncio.sleep(0)
    try:
        yield heard
    finally:
        listener.cancel()
        await asyncio.wait([listener])
        if not listener.cancelled():
            listener.result()  # its failure says more than the silence that followed
