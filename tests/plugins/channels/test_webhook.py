"""The webhook channel in a real gateway, with the Standard Webhooks library on the other side."""

import asyncio
import base64
import hmac
import json
import socket
import sqlite3
import time
from contextlib import asynccontextmanager, closing, suppress
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from io import BytesIO

import aiohttp
import pytest
from standardwebhooks import Webhook

from raven_gateway import Gateway
from raven_kernel import CLOCK, ConfigError, Raven
from raven_kernel.testing import MovableClock, ScriptedModel, say
from raven_webhook import Settings
from support.checks import until
from support.endpoint import Answer

SECRET, NEW, OTHER = ("whsec_" + base64.b64encode(c * 32).decode() for c in (b"a", b"b", b"c"))


def message(text="hi", **data):
    return json.dumps({"type": "message", "data": {"text": text, **data}}).encode()


def headers(body, id="m1", secret=SECRET, age=0):
    then = datetime.now(UTC) - timedelta(seconds=age)
    return {
        "webhook-id": id,
        "webhook-timestamp": str(int(then.timestamp())),
        "webhook-signature": Webhook(secret).sign(id, then, body),
    }


class Site:
    """`crm` is an owner, and `shop` a stranger. Both get their replies at `receiver`."""

    def __init__(self, write, receiver, port):
        self.write, self.receiver, self.port = write, receiver, port
        self.model, self.clock = ScriptedModel(*[say("héllo")] * 5), MovableClock()
        receiver.always = Answer(b"")
        self.configure()

    def configure(self, secrets=f'secret = "{SECRET}"'):
        self.write(
            "config.toml",
            f"""
            [plugins.access]
            owners = ["webhook:crm"]
            [plugins.webhook]
            port = {self.port}
            peers.crm = {{url = "{self.receiver.root}/crm?token=hush", {secrets}}}
            peers.shop = {{url = "{self.receiver.root}/shop", secret = "{OTHER}"}}
            """,
        )

    @asynccontextmanager
    async def running(self):
        options = {"only": ["sessions", "webhook"], "without": ["control"]}
        async with Gateway(model=self.model, services={CLOCK: self.clock}, **options) as gateway:
            self.gateway = gateway
            await self.listening()
            yield gateway

    async def listening(self):
        def connects():
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return True

        await until(connects)

    async def post(self, body=None, signed=None, peer="crm", **signing):
        body = message() if body is None else body
        signed = headers(body, **signing) if signed is None else signed
        data = BytesIO(body) if isinstance(body, bytes) else body
        url = f"http://127.0.0.1:{self.port}/{peer}"
        async with aiohttp.ClientSession() as http, http.post(url, data=data, headers=signed) as r:
            self.said = await r.text()
            return r.status

    async def replies(self, count, secret=SECRET):
        await until(lambda: len(self.receiver.requests) >= count)
        requests = self.receiver.requests
        return [Webhook(secret).verify(each.raw, each.headers)["data"] for each in requests]

    async def refused_letter(self):
        async with asyncio.timeout(30):
            while not (found := [e for e in await self.gateway.mailbox.letters() if e.attempts]):
                await asyncio.sleep(0.002)
        return found[0]


@pytest.fixture
def site(write, second_endpoint):
    with socket.socket() as held:  # bound but not listening, so that nobody else is given the port
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        yield Site(write, second_endpoint, held.getsockname()[1])


async def test_a_signed_message_gets_one_signed_reply_however_often_it_comes(site):
    body = message(conversation="ticket/7")
    async with site.running():
        assert [await site.post(body), await site.post(body)] == [202, 202]
        await site.replies(1)
    async with site.running():
        assert await site.post(body) == 202
        assert await site.post(b"\xef\xbb\xbf" + message(conversation=8), id="m2") == 202
        first, second = await site.replies(2)
    assert first == {"conversation": "ticket/7", "text": "héllo", "files": []}
    assert (second["conversation"], len(site.model.requests)) == ("8", 2)
    sent = site.receiver.requests[0]
    content = "{webhook-id}.{webhook-timestamp}.".format(**sent.headers).encode() + sent.raw
    by_the_rules = base64.b64encode(hmac.digest(b"a" * 32, content, "sha256")).decode()
    assert sent.headers["webhook-signature"] == f"v1,{by_the_rules}"


async def test_what_is_not_rightly_signed_is_refused(site):
    good = headers(message())
    wrong = [
        {},
        headers(message("something else")),
        headers(message(), secret=OTHER),
        headers(message(), age=310),
        headers(message(), age=-310),
        headers(message(), id="a.b"),
        good | {"webhook-id": "m2"},
        good | {"webhook-timestamp": "nan"},
        good | {"webhook-timestamp": "9" * 20},
        good | {"webhook-signature": "v1,é"},
        good | {"webhook-signature": "v1"},
    ]
    async with site.running():
        assert [await site.post(signed=each) for each in wrong] == [401] * len(wrong)
        assert await site.post(peer="shop") == 401
        of_a_known_name = site.said
        assert (await site.post(peer="nobody"), site.said) == (401, of_a_known_name)
        assert not site.model.requests
        assert await site.post(age=280) == 202


async def test_a_reply_cannot_be_sent_back_as_a_message(site):
    async with site.running():
        await site.post()
        await site.replies(1)
        reply = site.receiver.requests[0]
        signed = {key: value for key, value in reply.headers.items() if key.startswith("webhook")}
        assert await site.post(reply.raw, signed) == 400
    assert len(site.model.requests) == 1


async def test_a_bad_body_is_refused_with_its_cause(site):
    causes = {
        b"hello": "Invalid JSON",
        b"\xff": "Invalid JSON",
        b"[" * 100_000: "Invalid JSON",
        b'{"text": "hi"}': "type: Field required",
        message(" "): "data.text or data.files",
        message(converstion="a"): "data.converstion",
        message(conversation="a\nb"): "printable",
        message(conversation="a" * 201): "200",
        message(files=[{"name": "a", "content": "not base64!"}]): "data.files.0.content",
    }
    async with site.running():
        for body, cause in causes.items():
            assert await site.post(body) == 400
            assert cause in json.loads(site.said)["error"]
        assert await site.post(signed=headers(message()) | {"Content-Encoding": "identity"}) == 415


async def test_a_body_past_the_limit_is_refused_whether_or_not_it_states_its_size(site):
    async def pieces():
        for _ in range(36):
            yield b" " * 1_000_000

    async with site.running():
        for body in (b" " * 35_000_001, pieces()):
            assert await site.post(body, headers(b"")) == 413
            assert "35,000,000" in site.said


async def test_a_message_that_cannot_be_stored_is_not_acknowledged(site):
    def alter(statement):
        with closing(sqlite3.connect(site.gateway.mailbox.file)) as db:
            db.execute(statement)

    async with site.running():
        alter("ALTER TABLE inbox RENAME TO away")
        assert await site.post() == 503
        alter("ALTER TABLE away RENAME TO inbox")
        await until(lambda: site.clock.slept)
        await site.clock.advance(timedelta(seconds=2))
        await site.listening()
        assert await site.post() == 202
        assert len(await site.replies(1)) == 1


async def test_a_secret_is_rotated_by_a_reload(site):
    async def reload(secrets):
        site.configure(secrets)
        await site.gateway.reload()
        await site.listening()

    async with site.running():
        await reload(f'secret = "{NEW}", old_secret = "{SECRET}"')
        for number, secret in enumerate((SECRET, NEW), 1):
            assert await site.post(id=f"m{number}", secret=secret) == 202
            assert await site.replies(number, SECRET) == await site.replies(number, NEW)
        await reload(f'secret = "{NEW}"')
        assert await site.post(id="m3") == 401


async def test_a_peer_that_is_not_allowed_gets_a_pairing_code_and_no_turn(site):
    async with site.running():
        assert await site.post(peer="shop", secret=OTHER) == 202
        (reply,) = await site.replies(1, OTHER)
    assert "raven pair approve" in reply["text"] and not site.model.requests


async def test_files_travel_both_ways(site, home):
    content = bytes(range(256)) * 2000
    file = {"name": "../data.bin", "content": base64.encodebytes(content).decode()}
    async with site.running() as gateway:
        assert await site.post(message("", files=[file])) == 202
        await site.replies(1)
        (kept,) = home.glob("workspace/inbox/*/data.bin")
        await gateway.say("webhook", "crm", "", [kept])
        (back,) = (await site.replies(2))[1]["files"]
        assert (back["name"], base64.b64decode(back["content"])) == ("data.bin", content)
        kept.write_bytes(bytes(25_000_001))
        await gateway.say("webhook", "crm", "", [kept])
        assert (await site.refused_letter()).failed


@pytest.mark.parametrize(
    ("status", "wait", "least", "most"),
    [
        (429, "90", 90, 91),
        (503, timedelta(minutes=10), 560, 601),
        (503, "99999999", 3600, 3601),
        (500, "soon", 1, 2),
        (401, "0", 1, 2),
        (307, "", 1, 2),
    ],
)
async def test_a_passing_refusal_is_tried_again_with_the_same_id(site, status, wait, least, most):
    if isinstance(wait, timedelta):
        wait = format_datetime(datetime.fromtimestamp(time.time(), UTC) + wait, usegmt=True)
    site.receiver.will(Answer(b"", status, {"Retry-After": wait, "Location": "/elsewhere"}))
    async with site.running() as gateway:
        await gateway.say("webhook", "crm/a", "news")
        letter = await site.refused_letter()
        assert least <= letter.due - letter.since <= most and not letter.failed
        await until(lambda: site.clock.slept)
        await site.clock.advance(timedelta(seconds=most))
        await site.replies(2)
    first, second = ((e.path, e.headers["webhook-id"], e.raw) for e in site.receiver.requests)
    assert first == second and first[1] == f"{letter.letter.key}-0"


@pytest.mark.parametrize(("chat", "why"), [("crm/a", "410"), ("gone/a", "peers.gone")])
async def test_a_permanent_refusal_is_given_up_at_once(site, chat, why):
    site.receiver.will(Answer(b"", 410))
    async with site.running() as gateway:
        await gateway.say("webhook", chat, "news")
        letter = await site.refused_letter()
    assert letter.failed and why in letter.error and "hush" not in letter.error


async def test_a_receiver_that_hangs_up_is_tried_again_and_its_address_is_not_shown(site):
    site.receiver.will(lambda request: 1 / 0)
    async with site.running() as gateway:
        await gateway.say("webhook", "crm/a", "news")
        letter = await site.refused_letter()
    assert not letter.failed and "Cannot reach crm" in letter.error and "hush" not in letter.error


@pytest.mark.parametrize(
    ("peers", "why"),
    [
        ({"a": "whsec_c2hvcnQ="}, "openssl rand"),
        ({"a": "a long pass phrase, which is no base64 at all!"}, "openssl rand"),
        ({"a": SECRET, "b": SECRET.removeprefix("whsec_")}, "share a secret"),
        ({"a/b": SECRET}, "letters, digits"),
    ],
)
def test_unsafe_settings_are_refused(peers, why):
    peers = {name: {"url": "http://127.0.0.1/", "secret": each} for name, each in peers.items()}
    with pytest.raises(ConfigError, match=why) as raised:
        Raven(settings={"plugins.webhook.peers": peers}).config.plugin_settings("webhook", Settings)
    assert all(each["secret"] not in str(raised.value) for each in peers.values())
