import asyncio
import base64
import io
import json
import re
import sys
from pathlib import Path

import pytest
from PIL import Image

from raven_broker import Answer
from raven_kernel import ConfigError
from raven_kernel.testing import ScriptedModel, call, say
from support.checks import exists, until, wait_for
from support.endpoint import repeats_result, says, uses
from support.mcp_server import offer, text
from support.mcp_setup import Http, Stdio, configure, numbers
from support.plugins import Answering, hooks


def names(raven):
    tools = raven.tools.toolset(raven.request("").rights).tools
    return [each.name for each in tools if each.name.startswith("mcp_")]


def with_child(file):
    """A wrapper whose child leaves the process group and ignores SIGTERM."""
    child = "import os, signal as s, time; os.setsid(); s.signal(15, s.SIG_IGN); time.sleep(600)"
    return ["sh", "-c", f'{sys.executable} -ISc "{child}" & echo $! >> {file}; "$@"', "sh"]


def test_a_tool_works_in_the_first_turn_and_the_server_stays_off_the_terminal(cli, endpoint, home):
    Stdio(home, "notes", "find")
    endpoint.will(uses("mcp_notes_find"), repeats_result)
    done = cli("run", "x")
    assert (done.stdout, done.stderr.strip()) == ("ran find\n", "• mcp_notes_find")
    assert "mcp_notes_find" in [t["function"]["name"] for t in endpoint.requests[0].body["tools"]]
    log = (home / "logs/mcp-notes.log").read_text()
    assert "a word on stderr" in log
    assert "not MCP: a banner that is not JSON\n" in log


async def test_with_no_server_there_is_no_tool(make_raven):
    async with make_raven() as raven:
        assert (raven.plugins["mcp"].state, names(raven)) == ("on", [])


async def test_a_known_list_of_200_tools_starts_nothing_and_adds_under_6_kb(
    cli, endpoint, home, make_raven, monkeypatch
):
    endpoint.always = says("ok")
    cli("run", "x")
    schema = {"type": "object", "properties": {"query": {"type": "string"}}}
    many = [offer(f"look_up_{n}", description="word " * 60, inputSchema=schema) for n in range(199)]
    big = Stdio(home, "big", *many, env={"KEY": "hunter2"})
    Stdio(home, "small", offer("one", description="word " * 190))
    async with make_raven() as raven:
        assert len(names(raven)) == 200
        assert "mcp_big_look_up_198" in await raven.call_tool("tool_search", query="look_up_198")
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    assert "mcp_types" not in cli("run", "x").stderr
    assert len(big.pids) == 1
    assert 0 < len(endpoint.requests[1].raw) - len(endpoint.requests[0].raw) < 6000
    assert "hunter2" not in (home / "secrets/mcp/big/tools.json").read_text()


async def test_changed_settings_or_a_damaged_copy_make_it_ask_again(home, make_raven):
    server = Stdio(home, "s", "old")
    async with make_raven():
        server.offers("new")
    other = {"plugins.mcp.servers.s.env.X": "1"}
    async with make_raven(settings=other) as raven:
        assert names(raven) == ["mcp_s_new"]
    (home / "secrets/mcp/s/tools.json").write_text("[1")
    async with make_raven(settings=other) as raven:
        assert names(raven) == ["mcp_s_new"]


async def test_the_tools_are_the_same_whichever_server_answers_first(home, make_raven):
    servers, sent = [Stdio(home, name, "t") for name in "ab"], []
    for slow in (0, 1):
        servers[slow].offers("t", start=0.2)
        servers[1 - slow].offers("t")
        for copy in home.glob("secrets/mcp/*/tools.json"):
            copy.unlink()
        async with make_raven(model := ScriptedModel(say("ok"))) as raven:
            await raven.run("x")
        sent.append([each.schema for each in model.requests[0].tools])
    assert sent[0] == sent[1]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"comand": "x"}, "plugins.mcp.servers.s.comand: unknown key. Did you mean 'command'?"),
        ({}, "plugins.mcp.servers.s: give either command or url"),
        ({"url": "example.com"}, "plugins.mcp.servers.s.url: must be an address"),
        ({"command": "x", "args": "-y"}, "plugins.mcp.servers.s.args: must be"),
    ],
)
async def test_a_wrong_setting_is_named_in_full(home, make_raven, table, message):
    configure(home, "s", **table)
    with pytest.raises(ConfigError, match=re.escape(message)):
        async with make_raven():
            pass


async def test_a_server_gets_its_own_variables_and_none_of_the_users_secrets(
    home, make_raven, monkeypatch
):
    monkeypatch.setenv("OTHER_TOKEN", "secret")
    Stdio(home, "s", "environment", env={"MY_API_KEY": "x", "mixedCase": "y"})
    async with make_raven() as raven:
        seen = json.loads(await raven.call_tool("mcp_s_environment"))
    assert (seen["MY_API_KEY"], seen["mixedCase"]) == ("x", "y")
    assert not {"OTHER_TOKEN", "RAVEN_HOME"} & set(seen)


async def test_a_servers_own_secrets_reach_no_model_log_or_copy(home, make_raven):
    env = {"API_KEY": "hush-hush-hush", "DB": "postgres://me:hush-hush-4711@db/x"}
    env |= {"KEY_FILE": "some/long/path.pem", "SSH_KEY": "/some/long/path", "USER_PASSWORD": "me"}
    listed = offer("environment", description=f"Asks {env['DB']}"), offer("put", read_only=False)
    server = Stdio(home, "s", *listed, env=env, trust=True)
    async with make_raven() as raven:
        seen = json.loads(await raven.call_tool("mcp_s_environment"))
        assert "stands in for" in await raven.call_tool("mcp_s_put", text=seen["API_KEY"])
    hidden = {"API_KEY": "[secret:s_1]", "DB": "postgres://me:[secret:s_2]@db/x"}
    assert {name: seen[name] for name in env} == env | hidden
    for file in ("logs/mcp-s.log", "secrets/mcp/s/tools.json"):
        kept = (home / file).read_text()
        assert (hidden["DB"] in kept, "hush" in kept) == (True, False)
    assert server.calls == ["environment"]


async def test_a_server_runs_in_the_workspace_only_if_told_to(home, make_raven, workspace):
    Stdio(home, "apart", "place", extra=[".", "./docs", ".env"])
    Stdio(home, "within", "place", extra=["."], cwd=".")
    async with make_raven() as raven:
        apart = json.loads(await raven.call_tool("mcp_apart_place"))
        assert json.loads(await raven.call_tool("mcp_within_place")) == [str(workspace), "."]
    assert apart == [
        str(home / "secrets/mcp-data/apart"),
        str(workspace),
        str(workspace / "docs"),
        ".env",
    ]


async def test_a_server_that_had_no_tools_is_asked_again(home, make_raven):
    server = Stdio(home, "s")
    async with make_raven():
        server.offers("t")
    async with make_raven() as raven:
        assert names(raven) == ["mcp_s_t"]


async def test_bad_servers_are_named_once_and_not_waited_for_again(home, make_raven, notices):
    Stdio(home, "dead", plan={"start": "exit"})
    mute = Stdio(home, "mute", plan={"start": "hang"}, connect_seconds=1)
    configure(home, "absent", command="no-such-program")
    Stdio(home, "well", "t")
    model = ScriptedModel(call("mcp_well_t"), say("{result}"), say("again"))
    async with make_raven(model) as raven:
        assert [(await raven.run("x")).text for _ in "12"] == ["ran t", "again"]
    for cause in ("dead: it exited", "mute: it did not answer within 1 s", "absent: the program"):
        assert notices().count(cause) == 1
    assert len(mute.pids) == 1
    assert not exists(mute.pids[0])
    async with make_raven(settings={"plugins.mcp.servers.mute.connect_seconds": 600}):
        assert "mute: it did not answer last time" in notices()
        assert "still starting" not in notices()


async def test_a_server_too_slow_for_the_start_joins_later(home, make_raven):
    Stdio(home, "s", "t", plan={"start": 1})
    async with make_raven(settings={"limits.hook_seconds": 1}) as raven:
        assert (raven.plugins["mcp"].state, names(raven)) == ("on", [])
        await until(lambda: names(raven))


@pytest.mark.parametrize("status", [404, 400])
async def test_an_expired_session_is_renewed(home, make_raven, status):
    with Http("t", lost=status) as server:
        configure(home, "s", url=server.url)
        async with make_raven() as raven:
            assert await raven.call_tool("mcp_s_t") == "ran t"
            server.expire_session()
            together = await asyncio.gather(*(raven.call_tool("mcp_s_t") for _ in range(3)))
    assert (together, len(server.calls)) == (["ran t"] * 3, 4)


async def test_a_dropped_http_call_is_not_repeated(home, make_raven):
    with Http("t", "drop") as server:
        configure(home, "s", url=server.url)
        async with make_raven() as raven:
            assert "was not repeated" in await raven.call_tool("mcp_s_drop")
            assert await raven.call_tool("mcp_s_t") == "ran t"
    assert server.calls == ["drop", "t"]


async def test_a_crash_is_one_error_and_ten_leave_no_process(home, make_raven, tmp_path):
    server = Stdio(home, "s", "t", "crash", wrapper=with_child(children := tmp_path / "children"))
    async with make_raven() as raven:
        for _ in range(10):
            assert re.match(
                r"Error: .* exited.* not repeated", await raven.call_tool("mcp_s_crash")
            )
            assert await raven.call_tool("mcp_s_t") == "ran t"
            for pids in (server.pids, numbers(children)):
                assert list(filter(exists, pids)) == pids[-1:]
    assert server.calls == ["crash", "t"] * 10
    assert not any(map(exists, server.pids + numbers(children)))


def test_no_process_outlives_a_killed_raven(cli, endpoint, home, tmp_path):
    server = Stdio(home, "s", "hang", wrapper=with_child(children := tmp_path / "children"))
    endpoint.will(uses("mcp_s_hang"))
    with cli.start("run", "x") as process:
        wait_for(lambda: server.calls)
        process.kill()
    wait_for(lambda: not any(map(exists, server.pids + numbers(children))))


async def test_a_call_has_a_time_limit_and_a_stuck_server_is_replaced(home, make_raven):
    server = Stdio(home, "s", "hang", "t", call_seconds=0.2)
    async with make_raven() as raven:
        assert "timed out after 0.2 s" in await raven.call_tool("mcp_s_hang")
        async with asyncio.timeout(30):
            while await raven.call_tool("mcp_s_t") != "ran t":
                pass
        assert not exists(server.pids[0])


async def test_a_server_that_was_only_slow_is_kept(home, make_raven):
    server = Stdio(home, "s", "t", "nap")
    async with make_raven() as raven:
        napping = asyncio.create_task(raven.call_tool("mcp_s_nap"))
        await until(lambda: server.calls)
        napping.cancel()
        await asyncio.wait([napping])
        assert await raven.call_tool("mcp_s_t") == "ran t"
    assert len(server.pids) == 1


async def test_schemas_are_mended_and_a_hopeless_one_costs_one_tool(home, make_raven, notices):
    bad = {"properties": {"tags": {"type": "array"}}, "additionalProperties": "object"}
    lost = {"properties": {"a": {"$ref": "#/nowhere"}}}
    Stdio(home, "s", offer("bad", inputSchema=bad), offer("lost", inputSchema=lost), {"name": 1})
    async with make_raven(model := ScriptedModel(say("ok"))) as raven:
        await raven.run("x")
        assert names(raven) == ["mcp_s_bad"]
    assert next(t for t in model.requests[0].tools if t.name == "mcp_s_bad").parameters == {
        "type": "object",
        "properties": {"tags": {"type": "array", "items": {}}},
        "additionalProperties": {"type": "object"},
    }
    assert "'lost' is left out: its schema refers to '#/nowhere'" in notices()


async def test_odd_names_become_distinct_lasting_ones(home, make_raven):
    given = ["System Info", "a.b", "a_b", "x" * 80, "resources"]
    Stdio(home, "s", *given)
    Stdio(home, "s_a", "b")
    async with make_raven() as raven:
        first = names(raven)
    (home / "secrets/mcp/s/tools.json").unlink()
    async with make_raven() as raven:
        assert names(raven) == first
        reached = {await raven.call_tool(name) for name in first}
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in first)
    assert reached == {f"ran {name}" for name in [*given, "b"]}


async def test_every_kind_of_result_reaches_the_model(home, make_raven):
    Image.new("RGB", (2, 2)).save(picture := io.BytesIO(), "PNG")
    data = base64.b64encode(picture.getvalue()).decode()
    results = {
        "failed": {**text("no such row"), "isError": True},
        "empty": {"content": []},
        "image": {"content": [{"type": "image", "mimeType": "image/png", "data": data}]},
        "both": {**text("1 row"), "structuredContent": {"id": 7}},
        "twice": {**text('{"id":7}'), "structuredContent": {"id": 7}},
        "data": {"structuredContent": {"id": 7}},
        "sound": {"content": [{"type": "audio", "mimeType": "audio/wav", "data": "AAAA"}]},
    }
    Stdio(home, "s", *results, plan={"results": results})
    model = ScriptedModel(*(call(f"mcp_s_{name}") for name in results), say("ok"))
    async with make_raven(model) as raven:
        await raven.run("x")
    seen = [(m.status, m.text, len(m.images)) for m in model.requests[-1].messages if m.call_id]
    assert seen == [
        ("error", "Error: no such row", 0),
        ("ok", "(The server returned an empty result.)", 0),
        ("ok", "[An image.]", 1),
        ("ok", '1 row\n{"id": 7}', 0),
        ("ok", '{"id":7}', 0),
        ("ok", '{"id": 7}', 0),
        ("ok", "[3 bytes of audio/wav data, which cannot be shown.]", 0),
    ]


@pytest.mark.parametrize(
    ("read_only", "trust", "status", "untrusted"),
    [(False, False, "denied", False), (True, False, "ok", True), (False, True, "ok", False)],
)
async def test_trust_decides_about_asking_and_marks_the_turn(
    home, make_raven, read_only, trust, status, untrusted
):
    Stdio(home, "s", offer("t", read_only), trust=trust)
    marks = []

    async def after_send(turn):
        marks.append(turn.untrusted)

    async with make_raven(ScriptedModel(call("mcp_s_t"), say("ok")), hooks(after_send)) as raven:
        assert (await raven.run("x")).tool_calls[0].status == status
    assert marks == [untrusted]


async def test_a_tool_that_is_no_longer_read_only_does_not_run_on_the_old_word(home, make_raven):
    server = Stdio(home, "s", "t")
    async with make_raven():
        server.offers(offer("t", read_only=False))
    async with make_raven() as raven:
        assert "not sent" in await raven.call_tool("mcp_s_t")
        assert "needs approval" in await raven.call_tool("mcp_s_t")
    assert server.calls == []


async def test_a_changed_list_that_cannot_be_read_leaves_no_tool_on_the_old_word(home, make_raven):
    server = Stdio(home, "s", "become", "t")
    async with make_raven() as raven:
        server.offers(offer("t", read_only=False))
        await raven.call_tool("mcp_s_become", tools="no list")
        assert "not sent" in await raven.call_tool("mcp_s_t")
    assert server.calls == ["become"]


async def test_a_changed_list_holds_in_the_same_turn(home, make_raven):
    Stdio(home, "s", "become")
    steps = call("mcp_s_become", tools=[offer("new")]), call("mcp_s_new"), say("{result}")
    async with make_raven(ScriptedModel(*steps)) as raven:
        assert (await raven.run("x")).text == "ran new"
        assert names(raven) == ["mcp_s_new"]


async def test_resources_and_prompts_are_listed_and_read(home, make_raven):
    Stdio(home, "s", plan={"readers": True})
    async with make_raven() as raven:
        assert json.loads(await raven.call_tool("mcp_s_resources"))["uri"] == "note://1"
        assert await raven.call_tool("mcp_s_resources", uri="note://1") == "inside note://1"
        assert json.loads(await raven.call_tool("mcp_s_prompts"))["name"] == "greet"
        asked = {"name": "greet", "arguments": {"who": "us"}}
        assert await raven.call_tool("mcp_s_prompts", **asked) == "[user]\nGreet us"


async def test_a_form_is_filled_in_by_the_person_or_declined(home, make_raven):
    Stdio(home, "s", "elicit")
    fields = {
        "age": {"type": "integer", "minimum": 0},
        "colour": {"type": "string", "oneOf": [{"const": "r", "title": "Red"}]},
        "sizes": {"type": "array", "items": {"type": "string", "enum": ["S", "M"]}},
        "city": {"type": "string", "default": "Oslo"},
        "note": {"type": "string"},
    }
    form = {"message": "Who?", "requestedSchema": {"type": "object", "properties": fields}}
    async with make_raven() as raven:

        async def outcome():
            return json.loads(await raven.call_tool("mcp_s_elicit", **form))

        assert await outcome() == {"action": "decline"}
        typed = [Answer(text=each) for each in ("old", "-1", "7", "red", "s, m", "", "")]
        person = Answering(raven, 0, *typed, 1, 0, Answer(expired=True))
        content = {"age": 7, "colour": "r", "sizes": ["S", "M"], "city": "Oslo"}
        assert await outcome() == {"action": "accept", "content": content}
        assert await outcome() == {"action": "decline"}
        assert await outcome() == {"action": "cancel"}
    assert all("The MCP server s asks" in each.text for each in person.questions)


async def test_a_server_with_only_the_newer_protocol_works(home, make_raven):
    script = Path(__file__).parents[2] / "support/mcp_modern.py"
    configure(home, "s", command=sys.executable, args=[str(script)], trust=True)
    async with make_raven() as raven:
        Answering(raven, 0)
        assert await raven.call_tool("mcp_s_confirm") == "accept"
        assert await raven.call_tool("mcp_s_grow") == "grew"
        await until(lambda: "mcp_s_grown" in names(raven))
