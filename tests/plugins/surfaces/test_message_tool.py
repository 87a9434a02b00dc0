"""The `message` tool."""

import json
import os
from datetime import timedelta

import pytest

from raven_channels import RetryLater
from raven_kernel import Actor, Origin
from support.access import GROUP, Town, pair
from support.plugins import plugin


@pytest.fixture
def town():
    return Town()


def send(**arguments):
    return f"use message {json.dumps(arguments)}"


def parcels(home):
    return list(home.glob("gateway/parcels/*"))


async def test_it_writes_to_the_chat_that_asked_and_not_to_the_last_active(town):
    async with town.open(guests=["chat:bo"]):
        town.model.go.clear()
        town.write("ana", send(text="working")), town.write("bo", "hi")
        await town.until(lambda: len(town.model.requests) == 2)
        town.model.go.set()
        await town.quiet()
    assert town.chat.texts("ana") == ["working", "re: It is on its way to chat:ana."]
    assert town.chat.texts("bo") == ["re: hi"]
    assert "message" not in [each.name for each in town.model.requests[0].tools]


async def test_only_allowed_chats_are_reached_and_the_rest_get_the_list(town):
    owners = ["chat:ana", "mail:ana"]
    async with town.open(owners=owners, guests=["chat:bo"], chats=["mail:team", "gone:x"]):
        await town.says("ana", "hi", town.mail), await town.says("bo", "hi")
        refusal = await town.says("ana", send(text="psst", chat="chat:bo"))
        assert all(each in refusal for each in ("chat:ana", "mail:ana", "mail:team"))
        assert "gone" not in refusal and town.chat.texts("bo") == ["re: hi"]
        pair("allow", "chat:bo", "--chat")
        for chat in ("mail:ana", "mail:team", "chat:bo"):
            await town.says("ana", send(text="psst", chat=chat))
        assert [*town.mail.messages[1:], town.chat.texts("bo")[1:]] == [
            ("ana", "psst"),
            ("team", "psst"),
            ["psst"],
        ]
        await town.says("eve", "I have joined", town.mail, chat="ana", private=False)
        assert "not allowed" in await town.says("ana", send(text="psst", chat="mail:ana"))


async def test_a_turn_without_a_chat_must_name_one(town):
    async with town.open() as gateway:
        await town.says("ana", "hi")
        request = gateway.raven.request(send(text="psst"), origin=Origin.CRON, actor=Actor())
        assert "Allowed: chat:ana" in (await gateway.submit(request)).text
    assert town.chat.texts("ana") == ["re: hi"]


async def test_a_guest_with_the_tool_has_one_chat_and_no_files(town):
    async with town.open("files", guests=["chat:bo"], guest_tools=["message"]) as gateway:
        (gateway.raven.workspace / "a.txt").write_text("mine")
        await town.says("ana", "hi")
        refusal = await town.says("bo", send(text="psst", chat="chat:ana"))
        assert refusal.endswith("Allowed: chat:bo (this chat).")
        assert "may not read files" in await town.says("bo", send(files=["a.txt"]))


async def test_after_a_strangers_text_writing_to_others_asks(town):
    async with town.open(groups=["chat:room"], chats=["mail:team"]):
        assert "untrusted" in await town.says("ana", send(text="psst", chat="mail:team"), **GROUP)
        assert "said no" in await town.says("ana", "no", **GROUP) and not town.mail.messages


async def test_a_file_is_sent_as_it_was_across_a_restart_and_its_copy_goes(town, home):
    town.chat.faults["upload"].append(RetryLater(30))
    async with town.open() as gateway:
        (file := gateway.raven.workspace / "a.txt").write_text("first")
        town.write("ana", send(files=["a.txt"]))
        await town.until(lambda: 30 in town.clock.slept)
        file.write_text("second")
    assert parcels(home)
    await town.clock.advance(timedelta(seconds=31))
    async with town.open():
        assert (await town.chat.sees(1, "ana"))[0] == b"first"
        await town.until(lambda: not parcels(home))


async def test_files_come_only_from_where_the_file_tools_read(town, home):
    settings = {
        "plugins.permissions.deny": ["read_file(denied.txt)"],
        "plugins.places.hidden": ["hidden.txt"],
        "plugins.secrets.env": {"TOKEN": "hunter2-hunter2"},
    }
    async with town.open("files", "places", "secrets", settings=settings) as gateway:
        workspace = gateway.raven.workspace
        for name in ("fine.txt", "denied.txt", "hidden.txt"):
            (workspace / name).write_text("text")
        (workspace / "env").write_text("TOKEN=hunter2-hunter2")
        (workspace / "link").symlink_to(home / "gateway/mailbox.db")
        os.mkfifo(workspace / "pipe")
        with open(workspace / "huge", "wb") as file:
            file.truncate(25_000_001)
        for path, why in {
            "link": "own settings",
            "denied.txt": "Denied",
            "env": "holds a secret",
            "pipe": "not a plain file",
            "huge": "25,000,000 bytes",
            "missing": "No such file",
            ".": "directory",
            "a\0b": "not a path",
            "hidden.txt": "Allow message?",
        }.items():
            assert why in await town.says("ana", send(text="here", files=["fine.txt", path]))
        await town.says("ana", "no")
        assert "upload" not in town.chat.calls and "here" not in town.chat.texts("ana")
        await town.until(lambda: not parcels(home))


async def test_text_passes_after_send_and_is_masked(town):
    async def after_send(text):
        return text.replace("Heron", "[codename]")

    settings = {"plugins.secrets.env": {"TOKEN": "hunter2-hunter2"}}
    async with town.open("secrets", plugin("censor", after_send), settings=settings):
        await town.says("ana", send(text="Heron has hunter2-hunter2"))
        assert town.chat.texts("ana")[0] == "[codename] has [secret:TOKEN]"
        assert "nothing to send" in await town.says("ana", send(text=" "))
