"""The `matrix` channel in a real gateway, against a real Synapse that reaches no other host."""

import asyncio
import json
import os
import re
import shutil
import socket
import subprocess
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import httpx2
import nio
import pytest
from nio.crypto import decrypt_attachment, encrypt_attachment

from raven_channels import Letter
from support.checks import until
from support.matrix import Bot, health
from support.servers import wait_until_healthy

SYNAPSE = "matrix-synapse==1.167.1"
PREFIX = Path(__file__).parents[2] / ".cache" / SYNAPSE.replace("==", "-")
PASSWORD = "correct horse battery"
ENCRYPTION = {"type": "m.room.encryption", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}
FREE = {"per_second": 1000, "burst_count": 1000}


def configuration(folder, port):
    listener = {"port": port, "bind_addresses": ["127.0.0.1"], "type": "http"}
    return {
        "server_name": "localhost",
        "listeners": [listener | {"resources": [{"names": ["client"]}]}],
        "federation_domain_whitelist": [],
        "trusted_key_servers": [],
        "report_stats": False,
        "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
        "media_store_path": str(folder / "media"),
        "signing_key": "ed25519 a_test " + "A" * 43,
        "macaroon_secret_key": "only for this test",
        "enable_registration": True,
        "enable_registration_without_verification": True,
        "bcrypt_rounds": 4,
        "max_upload_size": "1M",
        "presence": {"enabled": False},
        **dict.fromkeys(["rc_message", "rc_registration", "rc_room_creation"], FREE),
        "rc_login": dict.fromkeys(["address", "account", "failed_attempts"], FREE),
        "rc_joins": {"local": FREE},
        "rc_invites": dict.fromkeys(["per_room", "per_user", "per_issuer"], FREE),
    }


@pytest.fixture(scope="module")
def synapse(tmp_path_factory):
    if not (PREFIX / "installed").exists():
        shutil.rmtree(PREFIX, ignore_errors=True)
        subprocess.run(["uv", "venv", PREFIX], check=True)
        subprocess.run(["uv", "pip", "install", "--python", PREFIX, SYNAPSE], check=True)
        (PREFIX / "installed").touch()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    folder, url = tmp_path_factory.mktemp("synapse"), f"http://127.0.0.1:{port}"
    (folder / "config.yaml").write_text(json.dumps(configuration(folder, port)))
    command = [PREFIX / "bin/python", "-m", "synapse.app.homeserver", "-c", "config.yaml"]
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process,
    ):
        try:
            wait_until_healthy(url, process, folder / "log")
            yield url
        finally:
            process.kill()


class Person:
    def __init__(self, http, account):
        self.http, self.account = http, account
        self.id, self.token = account["user_id"], account["access_token"]

    async def request(self, method, path, **options):
        headers = {"Authorization": f"Bearer {self.token}"}
        response = await self.http.request(method, path, headers=headers, **options)
        assert response.is_success, response.text
        return response

    async def call(self, method, path, body=None, **params):
        return (await self.request(method, f"client/v3/{path}", json=body, params=params)).json()

    async def room(self, *invited, **options):
        body = {"invite": [each.id for each in invited], "preset": "private_chat", **options}
        return (await self.call("POST", "createRoom", body))["room_id"]

    async def say(self, room, text, **content):
        path = f"rooms/{room}/send/m.room.message/{os.urandom(8).hex()}"
        sent = await self.call("PUT", path, {"msgtype": "m.text", "body": text, **content})
        return sent["event_id"]

    async def events(self, room, sender):
        wanted = json.dumps(
            {"senders": [sender.id], "types": ["m.room.message", "m.room.encrypted"]}
        )
        page = await self.call("GET", f"rooms/{room}/messages", dir="b", limit=500, filter=wanted)
        return page["chunk"][::-1]

    async def shown(self, room, sender):
        """As a client shows them, with edits in place."""
        shown = {}
        for event in await self.events(room, sender):
            content = event["content"]
            if new := content.get("m.new_content"):
                shown[content["m.relates_to"]["event_id"]] |= new
            else:
                shown[event["event_id"]] = content
        return list(shown.values())

    async def sees(self, room, sender, text):
        async def look():
            bodies = [each["body"] for each in await self.shown(room, sender)]
            return any(text in each for each in bodies) and bodies

        return await eventually(look)

    async def finds(self, room, other, membership="join"):
        async def look():
            member = await self.call("GET", f"rooms/{room}/state/m.room.member/{other.id}")
            return member["membership"] == membership

        await eventually(look)


async def eventually(look):
    async with asyncio.timeout(30):
        while not (found := await look()):
            await asyncio.sleep(0.05)
    return found


@pytest.fixture
async def register(synapse):
    async with httpx2.AsyncClient(base_url=f"{synapse}/_matrix/", trust_env=False) as http:

        async def register(name):
            body = {"username": f"{name}-{os.urandom(3).hex()}", "password": PASSWORD}
            body["auth"] = {"type": "m.login.dummy"}
            return Person(http, (await http.post("client/v3/register", json=body)).json())

        yield register


@pytest.fixture
async def ana(register):
    return await register("ana")


@pytest.fixture
async def raven(register):
    return await register("raven")


@pytest.fixture
def bot(synapse, raven):
    return Bot(homeserver=synapse, user=raven.id, password=PASSWORD, edit_seconds=0.05)


@asynccontextmanager
async def running(bot, **options):
    async with bot.gateway(**options) as gateway:
        await until(lambda: health(gateway) != "starting")
        assert health(gateway) == "healthy", bot.notices
        yield gateway


async def test_no_old_history_is_answered_and_no_downtime_leaves_a_gap(bot, ana, raven, home):
    old = await ana.room(raven)
    await raven.call("POST", f"rooms/{old}/join", {})
    await ana.say(old, "before the first start")
    waiting = await ana.room(raven)
    await ana.say(waiting, "also before it")
    async with running(bot):
        await ana.finds(waiting, raven)
        await ana.say(old, "hello")
        assert await ana.sees(old, raven, "heard hello") == ["heard hello"]
    missed, early = [f"missed {n}" for n in range(105)], [f"early {n}" for n in range(105)]
    new = await ana.room()
    await ana.say(new, "before the invitation")
    await ana.call("POST", f"rooms/{new}/invite", {"user_id": raven.id})
    for first, second in zip(missed, early, strict=True):
        await asyncio.gather(ana.say(old, first), ana.say(new, second))
    async with running(bot, admits=lambda message: False):
        await until(lambda: early[-1] in bot.texts())
    assert bot.texts() == ["hello", *missed, *early]
    devices = (await raven.call("GET", "devices"))["devices"]
    assert [each["display_name"] for each in devices].count("Raven") == 1
    secrets = list((home / "secrets/matrix").iterdir())
    assert len(secrets) == 3 and {each.stat().st_mode & 0o777 for each in secrets} == {0o600}


async def test_an_answer_streams_into_one_message_that_pings_nobody(bot, ana, raven):
    bot.model.answers["hello"] = f"@room {ana.id} **done** <b>"
    bot.model.go.clear()
    async with running(bot):
        room = await ana.room(raven)
        await ana.say(room, "hello")
        assert await ana.sees(room, raven, "heard") == ["heard"]
        bot.model.go.set()
        await ana.sees(room, raven, "done")
    [shown] = await ana.shown(room, raven)
    assert shown["formatted_body"] == f"<p>@room {ana.id} <strong>done</strong> &lt;b&gt;</p>"
    assert all(each["content"]["m.mentions"] == {} for each in await ana.events(room, raven))
    news = (await ana.call("GET", "sync"))["rooms"]["join"][room]
    assert news["unread_notifications"]["highlight_count"] == 0
    assert bot.texts() == ["hello"]


async def test_a_long_answer_arrives_whole_and_a_letter_only_once(bot, ana, raven):
    bot.model.answers["long"] = text = '<"鸦😀&' * 3000 + "end"
    bot.model.go.clear()
    async with running(bot) as gateway:
        room = await ana.room(raven)
        await ana.say(room, "long")
        await ana.sees(room, raven, "heard")
        bot.model.go.set()
        assert "".join(await ana.sees(room, raven, "end")) == text
        await gateway.post("matrix", Letter(room, "key", "once"))
        await ana.sees(room, raven, "once")
    async with running(bot) as gateway:
        await gateway.post("matrix", Letter(room, "key", "once"))
        await gateway.say("matrix", room, "last")
        assert (await ana.sees(room, raven, "last")).count("once") == 1


async def test_a_group_is_answered_on_a_mention_or_a_reply(bot, ana, raven, register):
    async with running(bot):
        room = await ana.room(raven, await register("bo"))
        await ana.finds(room, raven)
        chatter = await ana.say(room, "chatter")
        await ana.say(room, "a notice", msgtype="m.notice")
        edit = {"m.relates_to": {"rel_type": "m.replace", "event_id": chatter}}
        await ana.say(room, "* chat", **edit, **{"m.new_content": {"body": "chat"}})
        await ana.say(room, "more", **{"m.relates_to": {"m.in_reply_to": {"event_id": chatter}}})
        pill = f'<a href="https://matrix.to/#/{raven.id}">Raven</a>: hello'
        await ana.say(room, "Raven: hello", formatted_body=pill)
        await ana.sees(room, raven, "heard hello")
        answer = (await ana.events(room, raven))[0]["event_id"]
        reply = {"m.relates_to": {"m.in_reply_to": {"event_id": answer}}}
        await ana.say(room, f"> <{raven.id}> heard hello\n\nwhy", **reply)
        await ana.sees(room, raven, "heard why")
    assert [(each.text, each.addressed, each.private, each.chat) for each in bot.heard] == [
        ("chatter", False, False, room),
        ("more", False, False, room),
        ("hello", True, False, room),
        ("why", True, False, room),
    ]


async def test_an_answer_goes_to_its_own_thread_even_after_a_restart(bot, ana, raven):
    bot.model.go.clear()
    async with running(bot):
        await ana.finds(room := await ana.room(raven), raven)
        root = await ana.say(room, "a topic", msgtype="m.notice")
        await ana.say(
            room, "inside", **{"m.relates_to": {"rel_type": "m.thread", "event_id": root}}
        )
        await ana.sees(room, raven, "heard")
        bot.model.answers["inside"] = "x " * 6000 + "end"
        bot.model.go.set()
        await ana.sees(room, raven, "end")
    async with running(bot) as gateway:
        await gateway.say("matrix", bot.heard[0].chat, "a question")
        await ana.sees(room, raven, "a question")
        await ana.say(room, "outside")
        await ana.sees(room, raven, "heard outside")
    threads = [
        each.get("m.relates_to", {}).get("event_id") for each in await ana.shown(room, raven)
    ]
    assert threads == [root, root, root, None]


async def test_a_reply_to_an_impossible_id_holds_nothing_up(bot, ana, raven, register):
    async with running(bot):
        await ana.finds(room := await ana.room(raven, await register("bo")), raven)
        for id in ("$" + "é" * 9000, "$a\0", "$../..", "$gone"):
            await ana.say(room, "odd", **{"m.relates_to": {"m.in_reply_to": {"event_id": id}}})
        await ana.say(room, f"{raven.id} hello")
        await ana.sees(room, raven, "heard hello")


async def test_a_private_answer_is_held_back_once_a_third_is_invited(bot, ana, raven, register):
    bot.model.go.clear()
    async with running(bot):
        room = await ana.room(raven, is_direct=True)
        await ana.say(room, "my secret")
        await ana.sees(room, raven, "heard")
        await ana.call("POST", f"rooms/{room}/invite", {"user_id": (await register("bo")).id})
        bot.model.go.set()
        assert "secret" not in "".join(await ana.sees(room, raven, "held back"))
        await until(lambda: "Gave up" in "".join(bot.notices))
        await ana.say(room, "and now")
        await ana.say(await ana.room(raven, preset="public_chat"), "two of us, in the open")
        await until(lambda: len(bot.heard) == 3)
    assert [each.private for each in bot.heard] == [True, False, False]
    assert [each.chat for each in bot.heard[:2]] == [f"{ana.id}/{room}", room]


async def test_files_go_both_ways_and_refusals_are_final(bot, ana, raven, workspace, tmp_path):
    async with running(bot, workspace=workspace) as gateway:
        room = await ana.room(raven)
        stored = (await ana.request("POST", "media/v3/upload", content=b"milk")).json()
        file = {"msgtype": "m.file", "filename": "list.txt", "url": stored["content_uri"]}
        await ana.say(room, "a caption", **file)
        await ana.sees(room, raven, "heard a caption")
        assert [each.read_bytes() for each in workspace.glob("inbox/*/list.txt")] == [b"milk"]
        (large := tmp_path / "large.bin").write_bytes(bytes(2_000_000))
        (small := tmp_path / "plan.png").write_bytes(b"a picture")
        await gateway.say("matrix", await ana.room(), "Raven is not in this room")
        await gateway.say("matrix", room, "", [large])
        await gateway.say("matrix", room, "", [small])
        await ana.sees(room, raven, "plan.png")
        await until(lambda: "".join(bot.notices).count("Gave up") == 2)
    assert "M_FORBIDDEN" in "".join(bot.notices) and "large.bin is larger" in "".join(bot.notices)
    sent = (await ana.shown(room, raven))[-1]
    download = await ana.request("GET", f"client/v1/media/download/{sent['url'][6:]}")
    assert (sent["msgtype"], download.content) == ("m.image", b"a picture")


async def test_a_stranger_gets_three_rooms_and_a_friend_more(bot, ana, raven, register):
    async with running(bot, admits=lambda message: message.person == ana.id):
        stranger = await register("bo")
        for membership in ("join", "join", "join", "leave"):
            await stranger.finds(await stranger.room(raven), raven, membership)
        await ana.say(room := await ana.room(raven), "hello")
        await ana.sees(room, raven, "heard hello")
        for _ in range(4):
            await ana.finds(await ana.room(raven), raven)


class App:
    """A person's client that encrypts."""

    def __init__(self, url, account, folder):
        self.client = nio.AsyncClient(url, account["user_id"], store_path=str(folder))
        self.client.restore_login(account["user_id"], account["device_id"], account["access_token"])
        self.read, self.aclose = [], self.client.close
        kinds = (nio.RoomMessage, nio.RoomEncryptedMedia)
        self.client.add_event_callback(lambda room, event: self.read.append(event), kinds)

    async def sync(self):
        await self.client.sync(timeout=50)
        if self.client.should_upload_keys:
            await self.client.keys_upload()
        if self.client.should_query_keys:
            await self.client.keys_query()

    async def say(self, room, text, **content):
        await self.sync()
        content = {"msgtype": "m.text", "body": text, **content}
        await self.client.room_send(room, "m.room.message", content, ignore_unverified_devices=True)

    async def sees(self, text):
        async def look():
            await self.sync()
            return next((e.source["content"] for e in self.read if text in e.body), None)

        return await eventually(look)


async def test_an_encrypted_chat_works_through_a_restart_and_on_a_new_device(
    bot, ana, raven, synapse, tmp_path, workspace
):
    async with aclosing(App(synapse, ana.account, tmp_path)) as app:
        async with running(bot):
            room = await ana.room(raven, initial_state=[ENCRYPTION])
            await ana.finds(room, raven)
            bot.model.answers["hello"] = '<"鸦😀&' * 1000 + "end"
            bot.model.go.clear()
            await app.say(room, "hello")
            await app.sees("heard")
            bot.model.go.set()
            await app.sees("end")
        locked, keys = encrypt_attachment(b"milk")
        stored = (await ana.request("POST", "media/v3/upload", content=locked)).json()
        await app.say(
            room, "list.txt", msgtype="m.file", file=keys | {"url": stored["content_uri"]}
        )
        async with running(bot, workspace=workspace) as gateway:
            await app.sees("heard <attachment")
            assert [each.read_bytes() for each in workspace.glob("inbox/*/list.txt")] == [b"milk"]
            login = {"type": "m.login.password", "user": ana.id, "password": PASSWORD}
            account = await ana.call("POST", "login", login)
            async with aclosing(App(synapse, account, tmp_path)) as phone:
                await phone.say(room, "from the phone")
                await phone.sees("heard from the phone")
            (picture := tmp_path / "plan.png").write_bytes(b"a picture")
            await gateway.say("matrix", bot.heard[0].chat, "", [picture])
            file = (await app.sees("plan.png"))["file"]
    download = await ana.request("GET", f"client/v1/media/download/{file['url'][6:]}")
    keys = file["key"]["k"], file["hashes"]["sha256"], file["iv"]
    assert decrypt_attachment(download.content, *keys) == b"a picture"
    assert {each["type"] for each in await ana.events(room, raven)} == {"m.room.encrypted"}


async def test_a_message_waits_for_a_key_that_comes_late(bot, ana, raven, synapse, tmp_path):
    async with running(bot), aclosing(App(synapse, ana.account, tmp_path)) as app:
        await ana.finds(room := await ana.room(raven, initial_state=[ENCRYPTION]), raven)
        await app.say(room, "hello")
        await app.sees("heard hello")
        [(_, key)] = app.client.olm.share_group_session_parallel(room, [raven.id], True)
        app.client.olm.outbound_group_sessions[room].shared = True
        await app.say(room, "late")
        await ana.say(room, "plain")
        await until(lambda: "plain" in bot.texts())
        await ana.call("PUT", "sendToDevice/m.room.encrypted/late", key)
        await app.sees("late")
    assert bot.texts() == ["hello", "plain", "late"]


async def test_a_token_signs_in_unless_its_device_has_other_keys(bot, ana, raven, synapse, home):
    bot.settings = {"homeserver": synapse, "user": raven.id, "token": raven.token}
    async with running(bot):
        await ana.say(room := await ana.room(raven), "hello")
        await ana.sees(room, raven, "heard hello")
    shutil.rmtree(home / "secrets/matrix")
    async with bot.gateway():
        await until(lambda: "keys that this Raven does not hold" in "".join(bot.notices))


async def test_after_a_sign_out_the_password_gets_a_new_cross_signed_device(bot, ana, raven):
    async with running(bot):
        await ana.finds(room := await ana.room(raven), raven)
        await raven.call("POST", "logout/all", {})
        await ana.say(room, "hello")
        await ana.sees(room, raven, "heard hello")
    listed = await ana.call("POST", "keys/query", {"device_keys": {raven.id: []}})
    [device] = listed["device_keys"][raven.id].values()
    [signer] = listed["self_signing_keys"][raven.id]["keys"]
    assert signer in device["signatures"][raven.id]  # Synapse takes only a valid signature
    assert (await bot.finding()).status == "ok"


async def test_an_identity_that_an_app_has_made_is_kept(bot, raven):
    key = "A" * 43
    master = {"user_id": raven.id, "usage": ["master"], "keys": {f"ed25519:{key}": key}}
    await raven.call("POST", "keys/device_signing/upload", {"master_key": master})
    async with running(bot):
        assert "not cross-signed" in (await bot.finding()).text


async def test_the_doctor_names_what_is_wrong(ana, raven, synapse):
    for settings, status, words in [
        ({"password": PASSWORD}, "ok", f"Signed in as {raven.id}"),
        ({"password": "wrong one", "user": ana.id}, "problem", "Check plugins.matrix.user"),
        ({"token": "syt_wrong"}, "problem", "does not know the token"),
        ({"token": ana.token}, "problem", f"that of {ana.id}"),
        ({"token": raven.token, "homeserver": f"{synapse}/x"}, "problem", "not answer as a Matrix"),
    ]:
        finding = await Bot(**{"homeserver": synapse, "user": raven.id} | settings).finding()
        assert finding.status == status and words in finding.text, finding


async def test_a_stranger_pairs_and_is_then_answered(bot, ana, raven, cli):
    async with running(bot, access=True):
        await ana.say(room := await ana.room(raven, is_direct=True), "hello")
        [greeting] = await ana.sees(room, raven, "raven pair approve")
        code = re.search(r"approve ([\w-]+)", greeting)[1]
        done = await asyncio.to_thread(cli, "pair", "approve", code)
        assert done.returncode == 0, done.stderr
        await ana.say(room, "here I am")
        assert "hello" not in "".join(await ana.sees(room, raven, "here I am"))
