"""The `matrix` channel against a mock, for what a real homeserver cannot be made to show."""

import asyncio
import json
from collections import defaultdict, deque
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from raven_channels import serving
from raven_kernel import CLOCK, Raven, RavenError
from raven_kernel.testing import MovableClock
from raven_matrix.reading import Content
from support.checks import until
from support.matrix import Bot, health

ME, ANA, ROOM = "@raven:test", "@ana:test", "!room:test"


def member(user, membership="join", sender=None):
    event = {"type": "m.room.member", "state_key": user, "sender": sender or user}
    return event | {"content": {"membership": membership, "displayname": user[1:-5].title()}}


class Homeserver:
    """`faults` has answers to give first, for each kind of call. `None` never answers."""

    def __init__(self):
        self.batches = [{"join": {ROOM: {}}}]
        self.faults, self.calls = defaultdict(deque), defaultdict(list)
        self.sent, self.news = {}, asyncio.Event()

    def push(self, rooms):
        self.batches.append(rooms)
        self.news.set()

    def write(self, text, type="m.room.message", **content):
        event = {"type": type, "sender": ANA, "event_id": f"${len(self.batches)}"}
        event["content"] = {"msgtype": "m.text", "body": text, **content}
        self.push({"join": {ROOM: {"timeline": {"events": [event]}}}})

    def invite(self, *people):
        states = {each: {"events": [member(ME, "invite", f"@{each}:test")]} for each in people}
        self.push({"invite": {f"!{each}": {"invite_state": states[each]} for each in people}})

    def rooms(self, kind):
        return [each.path.split("/")[5] for each in self.calls[kind]]

    def texts(self):
        return [each["body"] for each in self.sent.values()]

    async def handle(self, request):
        parts = request.path.split("/")[4:]
        kind = parts[2] if parts[0] == "rooms" else parts[0]
        body = await request.read()
        self.calls[kind].append(request)
        if self.faults[kind]:
            fault = self.faults[kind].popleft()
            return await asyncio.Future() if fault is None else fault
        if kind == "sync":
            return web.json_response(await self.sync(request.query))
        if kind == "send":
            self.sent.setdefault(parts[-1], json.loads(body))
        keys = {"one_time_key_counts": {"signed_curve25519": 50}}
        answers = {
            "account": {"user_id": ME, "device_id": "DEVICE"},
            "login": {
                "user_id": ME,
                "device_id": "DEVICE",
                "access_token": f"t{len(self.calls[kind])}",
            },
            "keys": keys | {"master_keys": {ME: {"keys": {"ed25519:other": "other"}}}},
            "state": [member(ME), member(ANA)],
            "send": {"event_id": f"${parts[-1]}"},
        }
        return web.json_response(answers.get(kind, {}))

    async def sync(self, query):
        number = int(query.get("since", 0))
        if number == len(self.batches) and query["timeout"] != "0":
            self.news.clear()
            await self.news.wait()
        if number == len(self.batches):
            return {"next_batch": str(number)}
        return {"next_batch": str(number + 1), "rooms": self.batches[number]}


def refusal(status, code, headers=None, **more):
    return web.json_response({"errcode": code, **more}, status=status, headers=headers)


@pytest.fixture
def clock():
    return MovableClock()


@pytest.fixture
def server():
    return Homeserver()


@pytest.fixture
async def bot(server):
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", server.handle)
    async with serving(app, "127.0.0.1", 0) as port:
        yield Bot(homeserver=f"http://127.0.0.1:{port}", user=ME, token="a token", edit_seconds=0)


@pytest.fixture
def running(bot, clock):
    @asynccontextmanager
    async def run(**options):
        async with bot.gateway(services={CLOCK: clock}, **options) as gateway:
            await until(lambda: health(gateway) != "starting")
            yield gateway

    return run


async def passes(clock, condition, step=1):
    """Gives the seconds that had to pass."""
    start = clock.now()
    while not condition():
        assert clock.now() - start < timedelta(minutes=30), "it never happened"
        await clock.advance(timedelta(seconds=step))
        await asyncio.sleep(0.01)
    return (clock.now() - start).total_seconds()


async def test_a_poll_that_hangs_is_replaced_and_nothing_is_lost(server, bot, running, clock):
    async with running() as gateway:
        await until(lambda: len(server.calls["sync"]) == 2)
        server.faults["sync"].append(None)
        server.push({})
        await until(lambda: len(server.calls["sync"]) == 3)
        server.write("hello")
        assert await passes(clock, lambda: bot.notices, step=7.5) >= 90
        assert "no sign of life for 90 s" in bot.notices[0]
        await passes(clock, server.texts)
        assert health(gateway) == "healthy"
    assert server.texts() == ["heard hello"]


async def test_the_position_stays_until_its_messages_are_stored(server, bot, running):
    async with running() as gateway:
        server.faults["state"].append(web.Response(status=502))
        server.write("hello")
        await until(lambda: health(gateway) == "unhealthy")
    async with running():
        await until(server.texts)
    assert bot.texts() == ["hello"]


@pytest.mark.parametrize("wait", [{"headers": {"Retry-After": "30"}}, {"retry_after_ms": 30_000}])
async def test_a_rate_limit_is_waited_out(server, running, clock, wait):
    server.faults["send"].append(refusal(429, "M_LIMIT_EXCEEDED", **wait))
    async with running():
        server.write("hello")
        await until(lambda: 30 in clock.slept)
        assert await passes(clock, server.texts) >= 30
    assert len(server.calls["send"]) == 2


async def test_passing_faults_are_retried_with_one_transaction_id(server, running, clock):
    server.faults["send"] += [
        web.Response(status=404, text="a proxy's page"),
        web.Response(text="a portal's page"),
        refusal(403, "M_CONSENT_NOT_GIVEN"),
        refusal(500, "M_UNKNOWN"),
        refusal(401, "M_UNKNOWN_TOKEN"),
    ]
    async with running():
        server.write("hello")
        await passes(clock, server.texts)
    assert len(server.calls["send"]) == 6 and len({e.path for e in server.calls["send"]}) == 1


@pytest.mark.parametrize("soft", [True, False])
async def test_only_a_soft_logout_keeps_the_device(server, bot, running, clock, soft):
    bot.settings = {**bot.settings, "password": "a password"}
    del bot.settings["token"]
    async with running():
        for kind in ("send", "account"):
            server.faults[kind].append(refusal(401, "M_UNKNOWN_TOKEN", soft_logout=soft))
        server.write("hello")
        await passes(clock, server.texts)
    devices = [(await each.json()).get("device_id") for each in server.calls["login"]]
    assert devices == [None, "DEVICE" if soft else None] and server.texts() == ["heard hello"]
    assert server.calls["send"][-1].headers["Authorization"] == "Bearer t2"


async def test_a_late_answer_finds_its_thread_and_late_news_does_not(server, bot, running, clock):
    bot.model.go.clear()
    async with running() as gateway:
        server.write("hello", **{"m.relates_to": {"rel_type": "m.thread", "event_id": "$root"}})
        await until(lambda: server.calls["typing"])
        clock.time += timedelta(minutes=11)
        bot.model.go.set()
        await until(server.texts)
        await gateway.say("matrix", bot.heard[0].chat, "news")
        await until(lambda: len(server.sent) == 2)
    assert ["m.relates_to" in each for each in server.sent.values()] == [True, False]


async def test_an_answer_that_a_thread_cannot_take_goes_to_the_room(server, running):
    server.faults["send"].append(refusal(400, "M_UNKNOWN"))
    async with running():
        server.write("hello", **{"m.relates_to": {"rel_type": "m.thread", "event_id": "$odd"}})
        await until(server.texts)
    assert ["m.relates_to" in await each.json() for each in server.calls["send"]] == [True, False]


async def test_typing_is_shown_and_ended_and_its_limit_delays_nothing(server, bot, running):
    server.faults["typing"].append(refusal(429, "M_LIMIT_EXCEEDED", retry_after_ms=60_000))
    bot.model.go.clear()
    async with running():
        server.write("hello")
        await until(lambda: server.calls["typing"])
        bot.model.go.set()
        await until(lambda: len(server.calls["typing"]) == 2)
    assert [(await each.json())["typing"] for each in server.calls["typing"]] == [True, False]
    assert server.texts() == ["heard hello"]


async def test_a_crowd_of_strangers_gets_twenty_rooms_an_hour(server, running, clock):
    async with running():
        server.invite(*(f"s{n}" for n in range(30)))
        await until(lambda: len(server.calls["leave"]) == 10)
        server.push({})
        await until(lambda: len(server.calls["sync"]) == 4)
    assert server.rooms("join") == [f"!s{n}" for n in range(20)]
    clock.time += timedelta(hours=1)
    async with running():
        server.invite("late")
        await until(lambda: len(server.calls["leave"]) == 11)
    assert (server.rooms("join")[20:], server.rooms("leave")[10:]) == (["!late"], ["!s0"])


async def test_a_join_that_fails_holds_no_message_up_and_is_tried_again(server, running):
    server.faults["join"].append(web.Response(status=502))
    async with running():
        server.invite("far")
        server.write("hello")
        await until(lambda: server.texts() and len(server.calls["join"]) == 2)


async def test_a_person_is_told_once_of_messages_that_have_no_key(server, bot, running, clock):
    nested = json.loads("[" * 300 + "]" * 300)
    async with running():
        server.write("one", type="m.room.encrypted", ciphertext=nested)
        server.write("two", type="m.room.encrypted")
        await until(lambda: len(server.calls["sync"]) == 4)
    assert server.texts() == []
    clock.time += timedelta(minutes=1)
    async with running():
        await until(lambda: len(server.calls["sync"]) == 6)
    assert len(server.calls["send"]) == 1 and "no key" in server.texts()[0]
    assert bot.heard == []


@pytest.mark.parametrize("url", ["https://files.invalid/a", "mxc://../config", "mxc://a/b/../c"])
async def test_a_file_is_fetched_only_from_the_media_store(server, running, url):
    async with running():
        server.write("a.txt", msgtype="m.file", url=url)
        await until(server.texts)
    assert "media store" in server.texts()[0] and not server.calls["media"]


@pytest.mark.parametrize(("content", "words"), [('{"format": 2}', "newer Raven"), ("{", "damaged")])
async def test_a_position_that_cannot_be_read_is_named_and_kept(bot, running, home, content, words):
    async with running():
        pass
    [file] = (home / "gateway/matrix").glob("*.json")
    await until(lambda: not list(file.parent.glob(".*")))
    file.write_text(content)
    async with running():
        assert words in bot.notices[-1]
    assert words in (await bot.finding(probe=False)).text and file.read_text() == content


async def test_the_doctor_warns_of_plain_http_without_connecting():
    bot = Bot(homeserver="http://matrix.invalid", user=ME, token="a token")
    assert "unencrypted" in (await bot.finding(probe=False)).text


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('user = "raven"\ntoken = "a token"', "@raven:example.org"),
        (f'user = "{ME}"', "either token or password"),
        (f'user = "{ME}"\ntoken = "a token"\npassword = "hunter22"', "either token or password"),
    ],
)
async def test_wrong_settings_name_their_mend(write, table, words):
    write("config.toml", f'[plugins.matrix]\nhomeserver = "https://matrix.invalid"\n{table}')
    try:
        async with Raven() as raven:
            error = raven.plugins["matrix"].error
    except RavenError as raised:
        error = str(raised)
    assert words in error and "hunter22" not in error


PILL = '<a href="https://matrix.to/#/%40raven%3Atest">Rav &amp; Co</a>'
LISTED = {"m.mentions": {"user_ids": [ME]}}
REPLY = {"m.relates_to": {"m.in_reply_to": {"event_id": "$1"}}}


@pytest.mark.parametrize(
    ("body", "more", "text", "addressed"),
    [
        ("Rav & Co: /new", {"formatted_body": f"{PILL}: /new"}, "/new", True),
        ("/new Rav & Co", {"formatted_body": f"/new {PILL}"}, "/new", True),
        (f"[{ME}](https://matrix.to/#/{ME}) /new", LISTED, "/new", True),
        (f"{ME} /model a", {}, "/model a", True),
        ("Raven: hello", LISTED, "hello", True),
        ("Raven is wrong", LISTED, "Raven is wrong", True),
        ("Raven:", LISTED, "Raven:", True),
        (f"ask {ME}.", {}, f"ask {ME}.", True),
        (f"{ME}.org hello", {}, f"{ME}.org hello", False),
        ("@room hello", {"m.mentions": {"room": True}}, "@room hello", False),
        (
            f"> <{ANA}> {ME}\n> more\n\nyes",
            REPLY | {"formatted_body": f"<mx-reply>{PILL}</mx-reply>yes"},
            "yes",
            False,
        ),
        ("> my own quote\n\nyes", REPLY, "> my own quote\n\nyes", False),
    ],
)
async def test_mentions_are_read_as_apps_write_them(
    server, bot, running, body, more, text, addressed
):
    async with running(admits=lambda message: False):
        server.write(body, **more)
        await until(lambda: bot.heard)
    assert [(each.text, each.addressed) for each in bot.heard] == [(text, addressed)]


FIELDS = ["body", "formatted_body", "filename", "url", "file", "m.relates_to", "m.mentions"]
KEYS = st.sampled_from(["user_ids", "m.in_reply_to", "event_id", "rel_type"])
VALUES = st.recursive(
    st.none() | st.integers() | st.text() | st.sampled_from([ME, PILL, "> <@", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from(FIELDS), VALUES, max_size=3), st.text(max_size=5))
def test_any_content_is_read_or_ignored(fields, name):
    event = {"type": "m.room.message", "content": {"msgtype": "m.text", "body": ME} | fields}
    if content := Content.of(event):
        text, _ = content.text_for(ME, name)
        assert text.encode().decode() == text.strip()
        assert content.replies_to[:1] in ("", "$")
