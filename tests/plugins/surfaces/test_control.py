"""The control plane, health and metrics."""

import asyncio
import base64
import io
import json
import socket
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from raven_broker import BROKER, Question
from raven_channels import Undeliverable
from raven_control import Client, Code, Disconnected, RpcError
from raven_control.rpc import respond
from raven_gateway import Gateway
from raven_kernel import (
    Actor,
    Event,
    Message,
    ModelResponse,
    Notice,
    Provider,
    RavenError,
    TextDelta,
    Turn,
    Usage,
    tool,
)
from raven_kernel.testing import call
from support.checks import until
from support.gateway import Platform
from support.plugins import plugin, toolbox


class Parrot(Provider):
    """`use NAME` calls that tool, and then it repeats the result."""

    name = "parrot"

    def __init__(self):
        self.go, self.asked = asyncio.Event(), 0
        self.go.set()

    async def complete(self, request, emit):
        self.asked += 1
        last = request.messages[-1].text
        if last.startswith("use "):
            return ModelResponse(call(last[4:]))
        await emit(TextDelta(last))
        await self.go.wait()
        return ModelResponse(Message("assistant", last), usage=Usage(7, 3))


@tool
async def colour(turn: Turn) -> str:
    """Ask for a colour."""
    question = Question(text="Which?", choices=("red", "blue"))
    answer = await turn.raven.service(BROKER).ask(question, turn)
    return question.choices[answer.choice] if answer else "nobody"


@dataclass
class Rig:
    gateway: Gateway
    client: Client
    model: Parrot
    http: aiohttp.ClientSession
    url: str
    token: str

    def connect(self, **options):
        options.setdefault("headers", {"Authorization": f"Bearer {self.token}"})
        return self.http.ws_connect(f"{self.url}/rpc", **options)

    async def refusal(self, method, **params):
        with pytest.raises(RpcError) as raised:
            await self.client.call(method, **params)
        return raised.value.code, str(raised.value)

    async def metrics(self):
        text = await (await self.http.get(f"{self.url}/metrics")).text()
        samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
        return text, {(each.name, *each.labels.values()): each.value for each in samples}


@pytest.fixture
def running(home, events):
    @asynccontextmanager
    async def run(*plugins, **options):
        model, plugins = Parrot(), ["broker", *plugins]
        options |= {"only": [], "without": ["access"], "listener": lambda e, _: events.append(e)}
        async with (
            Gateway(plugins=plugins, model=model, **options) as gateway,
            Client() as client,
            aiohttp.ClientSession() as http,
        ):
            url = (await client.call("status"))["url"]
            token = (home / "secrets/control/token").read_text()
            yield Rig(gateway, client, model, http, url, token)

    return run


async def next_event(client, type):
    async for event in client.events():
        if event["type"] == type:
            return event
    return None


async def test_a_turn_its_events_and_its_session(running):
    async with running() as rig:
        call = rig.client.call
        await call("events.subscribe", types=["text_delta", "turn_started"], sessions=["mine"])
        await call("turns.run", text="not shown")
        reply = await call("turns.run", text="héllo", session="mine")
        assert (reply["text"], reply["status"]) == ("héllo", "answered")
        actor = (await anext(rig.client.events()))["data"]["request"]["actor"]
        assert (actor["role"], actor["channel"]) == ("owner", "control")
        about = {"type": "text_delta", "session": "mine", "turn": reply["trace"]}
        assert await anext(rig.client.events()) == {**about, "data": {"text": "héllo"}}
        assert [each["name"] for each in await call("sessions.list", limit=1)] == ["mine"]
        last = await call("sessions.read", session="mine", limit=1)
        assert (last["messages"][0]["role"], last["start"], last["total"]) == ("assistant", 1, 2)
        earlier = await call("sessions.read", session="mine", before=1)
        assert [each["role"] for each in earlier["messages"]] == ["user"]
        await call("turns.run", text="/new", session="mine")
        moved = (await call("turns.run", text="again", session="mine"))["session"]
        assert (await next_event(rig.client, "text_delta"))["session"] == moved != "mine"
        assert [await call("sessions.delete", session="mine") for _ in "12"] == [True, False]


async def test_an_interim_reply_is_an_event_in_each_generation_and_no_letter(running):
    @tool
    async def hint(turn: Turn) -> str:
        """Say something on the way."""
        await turn.raven.deliver(turn.reply("On my way."), turn)
        return "There."

    async with running(toolbox(hint)) as rig:
        call = rig.client.call
        await call("events.subscribe", types=["interim_reply", "notice"], sessions=["mine"])
        for _ in range(2):
            await call("turns.run", text="use hint", session="other")
            reply = await call("turns.run", text="use hint", session="mine")
            event = await anext(rig.client.events())
            assert (event["turn"], event["data"]["reply"]["text"]) == (reply["trace"], "On my way.")
            await call("reload")
            assert (await anext(rig.client.events()))["data"]["text"] == "Reloaded."
        assert await call("outbox.list") == []


async def test_changes_to_a_setting_take_effect_in_their_order(running):
    async with running() as rig:
        call, key = rig.client.call, "context_window"
        _, rows = await asyncio.gather(
            call("settings.set", key=key, value=9000), call("settings.get", key=key)
        )
        assert [each["value"] for each in rows] == [9000]


async def test_an_image_is_checked_before_its_turn(running):
    Image.new("RGB", (2, 2)).save(png := io.BytesIO(), "PNG")
    image = {"media_type": "image/jpeg", "data": base64.b64encode(png.getvalue()).decode()}
    async with running() as rig:
        for data in ("A", "AAAA"):
            refused = await rig.refusal("turns.run", text="a", images=[image | {"data": data}])
            assert refused[0] == Code.INVALID_PARAMS
        await rig.client.call("turns.run", text="a", session="s", images=[image])
        stored = (await rig.client.call("sessions.read", session="s"))["messages"][0]
        assert stored["images"] == [image | {"media_type": "image/png"}]


async def test_a_turn_can_be_stopped_and_outlives_its_client(running, events):
    async with running() as rig:
        rig.model.go.clear()
        turn = asyncio.create_task(rig.client.call("turns.run", text="a", session="s"))
        await until(lambda: rig.model.asked)
        assert await rig.client.call("turns.stop", session="s")
        assert (await turn)["status"] == "cancelled"
        async with Client() as other:
            turn = asyncio.create_task(other.call("turns.run", text="b", session="t"))
            await until(lambda: rig.model.asked == 2)
        with pytest.raises(Disconnected):
            await turn
        rig.model.go.set()
        await rig.gateway.raven.idle()
        assert [e.reply.text for e in events if e.type == "turn_ended"][-1] == "b"


async def test_questions_in_each_generation_and_with_nobody_there(running):
    async with running(toolbox(colour)) as rig:
        call = rig.client.call
        await call("events.subscribe")
        for answer in ({"choice": 1}, {"text": "blue"}):
            turn = asyncio.create_task(call("turns.run", text="use colour"))
            id = (await next_event(rig.client, "question_asked"))["data"]["id"]
            await call("reload")
            (listed,) = await call("questions.list")
            assert (listed["id"], listed["question"]["choices"]) == (id, ["red", "blue"])
            assert (await rig.refusal("questions.answer", id=id, choice=2))[0] == -32602
            await call("questions.answer", id=id, **answer)
            assert (await turn)["text"] == "blue"
            assert "has been answered" in (await rig.refusal("questions.answer", id=id))[1]
        await rig.client.__aexit__(None)
        while (await rig.metrics())[1]["raven_control_clients",]:
            pass
        reply = await rig.gateway.raven.run("use colour", actor=Actor(channel="control"))
        assert reply.text == "nobody"


async def test_who_may_connect(running, home, caplog):
    async with running(settings={"plugins.control.origins": ["http://localhost:5173/"]}) as rig:
        right = {"Authorization": f"Bearer {rig.token}"}
        for status, options in [
            (401, {"headers": {}}),
            (401, {"headers": {"Authorization": "Bearer é"}}),
            (401, {"headers": {}, "params": {"token": rig.token}}),
            (401, {"headers": {}, "protocols": ["raven", "bearer.wrong"]}),
            (400, {"headers": {}, "protocols": [f"bearer.{rig.token}"]}),
            (403, {"origin": "https://page.example"}),
            (403, {"origin": "null"}),
            (403, {"origin": "http://127.0.0.1:1"}),
            (403, {"headers": right | {"Host": "localhost.page.example"}}),
        ]:
            with pytest.raises(aiohttp.WSServerHandshakeError) as refused:
                await rig.connect(**options)
            assert refused.value.status == status, options
        browser = {"headers": {}, "protocols": ["raven", f"bearer.{rig.token}"]}
        for origin in (rig.url, "http://localhost:5173"):
            async with rig.connect(origin=origin, **browser) as connection:
                assert connection.protocol == "raven"
        rebound = await rig.http.get(f"{rig.url}/metrics", headers={"Host": "page.example"})
        assert rebound.status == 403
        reader, writer = await asyncio.open_connection("127.0.0.1", rig.url.rpartition(":")[2])
        writer.write(f"GET /rpc HTTP/1.1\r\nAuthorization: {rig.token}\x01\r\n\r\n".encode())
        assert b" 400 " in await reader.readline()
        writer.close()
        assert (home / "secrets/control/token").stat().st_mode & 0o777 == 0o600
    assert rig.token not in caplog.text and not (home / "gateway/control.json").exists()
    with pytest.raises(Disconnected, match="No control plane"):
        await Client().__aenter__()


def request(method, params=(), **more):
    return {"jsonrpc": "2.0", "method": method, "params": params, **more}


async def test_the_protocol(running):
    async with running() as rig, rig.connect() as connection:
        for sent, id, code in [
            ("{", None, -32700),
            ("[" * 100_000, None, -32700),
            ('{"jsonrpc": "2.0", "method": "status", "id": NaN}', None, -32700),
            ([], None, -32600),
            ([1] * 101, None, -32600),
            ({"jsonrpc": "2.0", "method": 1}, None, -32600),
            ({"method": "status", "id": 1}, 1, -32600),
            (request("status", id=True), None, -32600),
            (request("status", "text", id=2), 2, -32600),
            (request("statsu", id="a"), "a", -32601),
            (request("status", [1], id=0), 0, -32602),
            (request("turns.run", id=None), None, -32602),
            (request("turns.run", {"text": 5}, id=3), 3, -32602),
            (request("turns.run", {"text": "a", "sesion": "b"}, id=3), 3, -32602),
            (request("turns.run", {"text": "a", "workspace": "\0"}, id=3), 3, -32602),
            (request("sessions.list", {"limit": "5"}, id=3), 3, -32602),
            (request("turns.run", [" "], id=4), 4, -32000),
        ]:
            await connection.send_str(sent if isinstance(sent, str) else json.dumps(sent))
            answer = await connection.receive_json()
            assert (answer["id"], answer["error"]["code"]) == (id, code), sent
        await connection.send_json([request("status"), request("nothing")])
        await connection.send_json([request("turns.stop", ["s"], id=1), request("status"), 7])
        stopped, invalid = await connection.receive_json()
        assert stopped == {"jsonrpc": "2.0", "id": 1, "result": False}
        assert invalid["error"]["code"] == -32600
        await connection.send_bytes(b"{}")
        assert (await connection.receive()).data == 1003


PLAIN = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["2.0", "é"])
KEYS = st.sampled_from(["jsonrpc", "id", "method", "params"])
VALUES = st.recursive(PLAIN, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner))


@settings(max_examples=60)
@given(VALUES | st.builds(lambda more: request("m") | more, st.dictionaries(KEYS, VALUES)))
def test_any_frame_gets_a_valid_answer_or_none(value):
    async def echo(name, params):
        return params

    answer = json.loads(asyncio.run(respond(json.dumps(value), echo)) or "[]")
    for each in answer if isinstance(answer, list) else [answer]:
        assert set(each) in ({"jsonrpc", "id", "result"}, {"jsonrpc", "id", "error"})


async def test_limits_of_frames_and_calls(running):
    never = asyncio.Event()

    async def wait() -> None:
        await never.wait()

    async def control_methods():
        return {"wait": wait}

    async with running(plugin("mine", control_methods)) as rig, rig.connect() as connection:
        for _ in range(256):
            await connection.send_json(request("wait"))
        await connection.send_json(request("status", id=1))
        assert (await connection.receive_json())["error"]["code"] == Code.BUSY
        assert (await rig.refusal("turns.run", text="\ud800"))[0] == Code.PARSE_ERROR
        with pytest.raises(Disconnected):
            await rig.client.call("turns.run", text="a" * 9 * 2**20)
        assert rig.model.asked == 0


async def test_a_client_that_reads_nothing_is_cut_off_and_holds_nobody_up(running):
    async with running() as rig:
        port = int(rig.url.rpartition(":")[2])
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        frame = json.dumps(request("events.subscribe", id=1)).encode()
        writer.write(
            f"GET /rpc HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {rig.token}\r\n"
            "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
            f"Sec-WebSocket-Key: {'A' * 22}==\r\n\r\n".encode()
        )
        await reader.readuntil(b"\r\n\r\n")
        writer.write(bytes([0x81, 0x80 | len(frame), 0, 0, 0, 0]) + frame)
        await reader.readuntil(b"}")
        big = Notice("a" * 2**20)
        for _ in range(40):
            rig.gateway.hear(big, None)
            await asyncio.sleep(0)
        assert (await rig.client.call("turns.run", text="hi"))["text"] == "hi"
        while (await rig.metrics())[1]["raven_control_clients",] > 1:
            await asyncio.sleep(0.05)
        writer.close()


async def test_an_event_that_is_no_json_fails_no_turn(running):
    class Odd(Event):
        def __init__(self):
            self.ring = [self]

    async with running() as rig:
        await rig.client.call("events.subscribe")
        rig.gateway.hear(Odd(), None)
        assert (await next_event(rig.client, "odd"))["data"] is None


async def test_a_plugins_methods_follow_reloads(running, write, notices):
    source = '''
        from raven_kernel import RavenError, hookimpl

        def scale(number: int, by: int = {by}) -> int:
            """Multiply."""
            if number < 0:
                raise RavenError("Too small.")
            return number * by * number // number

        def odd(thing: "Nowhere"): ...

        @hookimpl(optionalhook=True)
        def control_methods():
            return {{"mine.scale": scale, "mine.odd": odd, "stop": scale}}
    '''
    file = write("mine.py", source.format(by=2))
    async with running(str(file)) as rig:
        assert await rig.client.call("mine.scale", number=4) == 8
        assert "mine.odd is left out" in notices() and "stop is left out" in notices()
        assert await rig.refusal("mine.scale", number=-1) == (Code.REFUSED, "Too small.")
        assert (await rig.refusal("mine.scale", number=0))[0] == Code.INTERNAL_ERROR
        write("mine.py", source.format(by=10))
        assert (await rig.client.call("reload"))["generation"] == 2
        assert await rig.client.call("mine.scale", number=4) == 40
        methods = {e["name"]: e for e in (await rig.client.call("rpc.discover"))["methods"]}
        assert all(each["summary"] for each in methods.values())
        number = {"name": "number", "required": True, "schema": {"type": "integer"}}
        assert methods["mine.scale"]["params"][0] == number
        write("mine.py", "def (")
        assert "nothing has changed" in (await rig.refusal("reload"))[1]
        assert await rig.client.call("mine.scale", number=4) == 40
        health = await rig.http.get(f"{rig.url}/health")
        assert (health.status, await health.json()) == (200, {"state": "degraded"})


async def test_settings(running, write):
    file = write("config.toml", '# mine\napi_key = "a-key-of-my-own-123"\n')
    async with running() as rig:
        call = rig.client.call
        await call("settings.set", key="plugins.gateway.user_turns", value=3)
        rows, wrong, mask = await asyncio.gather(
            call("settings.get"),
            rig.refusal("settings.set", key="limits.iterations", value="many"),
            rig.refusal("settings.set", key="api_key", value="***"),
        )
        values = {row["key"]: row["value"] for row in rows}
        assert (values["api_key"], values["plugins.gateway.user_turns"]) == ("***", 3)
        assert "must be a valid integer" in wrong[1] and "stands in for a secret" in mask[1]
        await call("reload")
        assert rig.gateway.settings.user_turns == 3
        await call("settings.unset", key="plugins.gateway")
    assert file.read_text().strip() == '# mine\napi_key = "a-key-of-my-own-123"'


async def test_a_reload_moves_the_plane_to_a_fixed_port(running, write):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    async with running() as rig:
        write("config.toml", f"[plugins.control]\nport = {port}")
        with pytest.raises(Disconnected, match="unknown"):
            await rig.client.call("reload")
        await rig.gateway.reload()
        async with Client() as client:
            assert (await client.call("status"))["url"] == f"http://127.0.0.1:{port}"


async def test_the_outbox(running):
    platform = Platform()
    platform.faults["post"] += [Undeliverable("blocked")] * 2
    async with running(platform.plugin()) as rig:
        for text in ("one", "two"):
            await rig.gateway.say("chat", "a", text)
        while (await rig.client.call("status"))["failed"] < 2:
            pass
        one, two = await rig.client.call("outbox.list")
        assert (one["text"], one["failed"]) == ("one", True) and "blocked" in one["error"]
        assert "no letter 9" in (await rig.refusal("outbox.drop", numbers=[two["number"], 9]))[1]
        assert await rig.client.call("outbox.drop", numbers=[]) == []
        await rig.client.call("outbox.drop", numbers=[one["number"]])
        await rig.client.call("outbox.retry", numbers=None)
        assert await platform.sees(1) == ["two"]


async def test_health_and_metrics(running, monkeypatch):
    async with running(Platform().plugin(), toolbox(colour)) as rig:
        await rig.client.call("turns.run", text="private words", session="private-name")
        for number in range(40):
            await rig.gateway.raven.run("use colour", actor=Actor(channel=f"c{number}"))
        text, found = await rig.metrics()
        assert "private" not in text
        assert found["raven_turns_total", "control", "answered"] == 1
        assert found["raven_turns_total", "other", "answered"] == 9
        assert found["raven_tool_calls_total", "ok"] == 40
        assert found["raven_tokens_total", "output"] >= 41 * 3
        assert found["raven_turn_duration_seconds_bucket", "+Inf"] == 41
        assert found["raven_channel_up", "chat"] == found["raven_generation",] == 1

        async def health():
            response = await rig.http.get(f"{rig.url}/health")
            return response.status, (await response.json())["state"]

        async def broken():
            raise RavenError("The disk is gone.")

        assert await health() == (200, "ok")
        await rig.client.call("stop")
        assert await health() == (503, "stopping")
        monkeypatch.setattr(rig.gateway.mailbox, "counts", broken)
        assert await health() == (503, "failing")
