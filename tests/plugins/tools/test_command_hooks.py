"""Real programs as hooks and gates."""

import asyncio
import json
import os
import sys

import pytest

from raven_kernel import APPROVER, ConfigError, Origin, tool
from raven_kernel.testing import ScriptedModel, call, say
from support.checks import exists, until, wait_for
from support.endpoint import repeats_result, uses
from support.plugins import Person, results, toolbox, transcript


@tool(read_only=True)
def echo(text: str) -> str:
    """Give the text back."""
    return text


@tool(read_only=True)
def other() -> str:
    """Do something else."""
    return "other ran"


def sh(on, script, **keys):
    return {"on": on, "command": ["sh", "-c", script], **keys}


def gives(on, output, **keys):
    return sh(on, f"cat >>seen; printf %s '{json.dumps(output)}'", **keys)


def echoing(text="ran"):
    return call("echo", text=text), say("{result}")


@pytest.fixture
def model():
    return ScriptedModel()


@pytest.fixture
def hooked(make_raven, model):
    def make(*programs, settings=None, **options):
        table = {"programs": {f"p{n}": each for n, each in enumerate(programs)}}
        settings = {"plugins.command_hooks": table, **(settings or {})}
        return make_raven(model, toolbox(echo, other), settings=settings, **options)

    return make


@pytest.fixture
def ask(hooked, model):
    async def ask(steps, *programs, text="Hi.", **options):
        model.steps.extend(steps)
        async with hooked(*programs, **options) as raven:
            return await raven.run(text, session="s")

    return ask


@pytest.fixture
def seen(home):
    return lambda: list(map(json.loads, (home / "hooks/seen").read_bytes().splitlines()))


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


async def test_text_reaches_a_program_only_as_json(ask, seen, home, workspace):
    text = "你好 '; touch planted; $(touch planted) `touch planted`\n\"\0"
    reply = await ask([say("ok")], gives("before_user_inbound", {}), text=text)
    assert seen() == [
        {
            "version": 1,
            "hook": "before_user_inbound",
            "session": "s",
            "turn": reply.trace,
            "workspace": str(workspace),
            "origin": "user",
            "mode": "auto",
            "role": "owner",
            "ephemeral": False,
            "text": text,
        }
    ]
    assert os.listdir(home / "hooks") == ["seen"]


async def test_programs_see_each_others_changes_and_outlast_a_failure(ask, model, seen, notices):
    on = "before_user_inbound"
    await ask(
        [say("ok")],
        gives(on, {"text": "changed", "note": "one"}),
        sh(on, "echo broken $TOKEN >&2; exit 3", env={"TOKEN": "hunter22"}),
        gives(on, {"note": "two", "answer": None}),
    )
    assert [each["text"] for each in seen()] == ["Hi.", "changed"]
    assert model.requests[0].messages[0].context.endswith("one\ntwo")
    assert model.requests[0].messages[0].text == "changed"
    assert "p1 was skipped on before_user_inbound: it exited with status 3" in notices()
    assert "broken $TOKEN" in notices()


@pytest.mark.parametrize(
    ("on", "keys"),
    [
        ("before_user_inbound", {"text"}),
        ("before_iteration", {"tools"}),
        ("before_execute_tools", {"calls"}),
        ("after_iteration", {"message", "results"}),
        ("after_send", {"text"}),
    ],
)
async def test_an_answer_ends_the_turn_and_the_chain(ask, seen, on, keys):
    reply = await ask(echoing(), gives(on, {"answer": "mine"}), gives(on, {"answer": "late"}))
    assert reply.text == "mine"
    assert [keys <= each.keys() for each in seen()] == [True]


async def test_a_program_rescues_a_turn_without_an_answer(ask):
    reply = await ask([say("")] * 3, gives("terminal_answerless", {"text": "rescued"}))
    assert (reply.status, reply.text) == ("answered", "rescued")


async def test_a_program_narrows_the_tools_and_rolls_a_step_back(ask, model):
    reply = await ask(
        [call("other"), *echoing()],
        gives("before_iteration", {"tools": ["echo", "other"]}),
        gives("before_execute_tools", {"rollback": True, "note": "Not that."}, tools="oth*"),
    )
    assert [each.name for each in model.requests[0].tools] == ["echo", "other"]
    assert results(model.requests[-1]) == [reply.text] == ["ran"]
    assert "Not that." in transcript(model.requests[1])


async def test_a_program_changes_a_result(ask, seen):
    change = gives("after_tool_call", {"text": "changed", "status": "error"})
    reply = await ask(echoing(), change, gives("after_tool_call", {"status": "great"}))
    assert (reply.text, reply.tool_calls[0].status) == ("changed", "error")
    assert [each["result"]["text"] for each in seen()] == ["ran", "changed"]


async def test_a_gate_denies_only_the_tools_of_its_pattern(ask, model, seen):
    steps = [[call("echo", text="x"), call("other")], say("ok")]
    await ask(steps, gives("check_tool_call", {"deny": "no."}, tools=["ec*"]))
    assert results(model.requests[1]) == ["Denied: no.", "other ran"]
    assert [(e["call"]["arguments"], e["read_only"]) for e in seen()] == [({"text": "x"}, True)]


async def test_a_gate_asks_and_a_denial_outranks_that(ask):
    person, asking = Person(True), gives("check_tool_call", {"ask": "Sure?"})
    assert (await ask(echoing(), asking, services={APPROVER: person})).text == "ran"
    denying = gives("check_tool_call", {"deny": ""})
    assert "Denied" in (await ask(echoing(), asking, denying, services={APPROVER: person})).text
    assert person.asked == [("echo", "Sure?")]


@pytest.mark.parametrize("output", ["", "{}\\r\\n", '\\357\\273\\277{"version": 1, "deny": null}'])
async def test_a_gate_lets_a_large_call_pass_without_reading_it(ask, output):
    reply = await ask(echoing("x" * 500_000), sh("check_tool_call", f"printf '{output}'"))
    assert reply.tool_calls[0].status == "ok"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["sh", "-c", "echo {}; exit 1"], "status 1"),
        (["sh", "-c", "kill -9 $$"], "status 137"),
        (["echo", "fine"], "not the JSON object"),
        (["echo", "[]"], "not the JSON object"),
        (["echo", "[" * 5000], "not the JSON object"),
        (["printf", "\\377"], "not the JSON object"),
        (["echo", '{"deny": false}'], "deny: Input should be a valid string"),
        (["echo", '{"version": 2}'], "version"),
        (["echo", '{"denny": "no"}'], "'denny'"),
        (["echo", '{"answer": "no"}'], "takes only deny, ask"),
        (["yes"], "more than 10,000,000 bytes"),
        (["no-such-program"], "not on PATH"),
        (["python3 guard.py"], "Write its words as a list"),
        (["./missing.sh"], "there is no file"),
        (["./plain.sh"], "chmod +x"),
        (["./crlf.sh"], "Windows line endings"),
    ],
)
async def test_a_gate_fails_closed(ask, write, command, cause):
    write("hooks/plain.sh", "exit 0")
    write("hooks/crlf.sh", b"#!/bin/sh\r\n").chmod(0o755)
    reply = await ask(echoing(), {"on": "check_tool_call", "command": command})
    assert reply.tool_calls[0].status == "denied"
    assert cause in reply.text


@pytest.mark.parametrize(("on", "status"), [("check_tool_call", "denied"), ("after_send", "ok")])
async def test_tools_are_refused_if_a_gate_cannot_start(ask, monkeypatch, notices, on, status):
    monkeypatch.setitem(sys.modules, "raven_command_hooks.programs", None)
    assert (await ask(echoing(), gives(on, {}))).tool_calls[0].status == status
    assert "failed to start" in notices()


async def test_a_stuck_program_is_cut_short_within_the_hook_limit(ask, home, model, notices):
    on, stuck = "before_iteration", "echo $$ >>pids; exec sleep 600"
    reply = await ask(
        echoing(),
        sh(on, stuck, seconds=0.5),
        gives(on, {"note": "still here"}),
        sh("check_tool_call", stuck, seconds=0.5),
    )
    assert "Denied" in reply.text
    assert "still here" in transcript(model.requests[0])
    assert notices().count("p0 was skipped on before_iteration: it took more than 0.5 s") == 1
    assert "command_hooks" in (home / "logs/raven.log").read_text()


async def test_by_default_a_program_overruns_before_the_kernel_gives_up(ask, notices):
    stuck = sh("before_user_inbound", "sleep 600")
    assert (await ask([say("ok")], stuck, settings={"limits.hook_seconds": 2})).text == "ok"
    assert "p0 was skipped on before_user_inbound: it took more than 1.6 s" in notices()


async def test_two_calls_run_a_program_at_the_same_moment(ask, model):
    """Neither run ends before the other has begun."""
    meet = "touch $$.here; until [ $(ls | wc -l) = 2 ]; do sleep 0.01; done"
    steps = [[call("echo", text="a"), call("other")], say("ok")]
    await ask(steps, sh("after_tool_call", meet + """; echo '{"text": "met"}'"""))
    assert results(model.requests[1]) == ["met", "met"]


@pytest.mark.parametrize("origin", [Origin.USER, Origin.CRON, Origin.SUBAGENT])
async def test_each_call_has_one_event_before_and_one_after(hooked, model, seen, origin):
    model.steps.extend([call("echo", text="a"), call("unknown"), say("ok")])
    async with hooked(gives(["tool_started", "tool_finished"], "ignored")) as raven:
        await raven.run("Hi.", origin=origin)
    assert [(each["hook"], each["call"]["name"]) for each in seen()] == [
        (hook, name) for name in ("echo", "unknown") for hook in ("tool_started", "tool_finished")
    ]


async def test_the_other_events(hooked, model, seen):
    on = ["turn_started", "message_added", "model_finished", "turn_ended", "session_deleted"]
    model.steps.append(say("ok"))
    async with hooked(gives(on, {})) as raven:
        await raven.run("Hi.", session="s")
        await raven.delete_session("s")
    last = {each["hook"]: each for each in seen()}
    assert list(last) == on
    assert last["message_added"]["message"] == {"role": "assistant", "text": "ok", "calls": []}
    assert (last["turn_ended"]["text"], last["turn_ended"]["status"]) == ("ok", "answered")
    assert last["session_deleted"] == {"version": 1, "hook": "session_deleted", "session": "s"}


async def test_a_program_that_fails_on_notices_does_not_feed_itself(ask, seen):
    failing = sh("notice", "cat >>seen; exit 1")
    assert (await ask([say("ok")], sh("after_send", "exit 1"), failing)).text == "ok"
    assert [each["level"] for each in seen()] == ["warning"]


async def test_only_a_holding_program_stops_the_stream_or_withholds_the_reply(ask, events):
    held = await ask([say("secret")], gives("after_send", {"text": "clean"}, holds_stream=True))
    failed = await ask([say("secret")], sh("after_send", "exit 1", holds_stream=True))
    assert (held.text, failed.text, failed.status) == ("clean", "", "failed")
    assert "text_delta" not in [each.type for each in events]
    assert (await ask([say("open")], sh("after_send", "exit 1"))).text == "open"
    assert "text_delta" in [each.type for each in events]


async def test_no_process_outlives_its_program_or_a_stop(hooked, model, home):
    model.steps.append(say("ok"))
    leaving = sh("before_user_inbound", "sleep 600 & echo $! >left")
    async with hooked(leaving, sh("after_send", "echo $$ >p; mv p stuck; sleep 600")) as raven:
        reply = asyncio.create_task(raven.run("Hi.", session="s"))
        await until((home / "hooks/stuck").exists)
        assert not exists(int((home / "hooks/left").read_text()))
        await raven.stop("s")
        assert (await reply).status == "cancelled"
        assert not exists(int((home / "hooks/stuck").read_text()))


def test_no_process_outlives_raven(cli, endpoint, write, home):
    write("hooks/wait.sh", "echo $$ >p; mv p pid; sleep 600")
    table = '[plugins.command_hooks.programs.x]\non = "turn_started"\ncommand = ["sh", "wait.sh"]'
    write("config.toml", table)
    with cli.start("run", "Hi.") as raven:
        wait_for((home / "hooks/pid").exists)
        raven.kill()
    wait_for(lambda: not exists(int((home / "hooks/pid").read_text())))


async def test_the_workspace_has_no_say_in_what_runs(ask, workspace, home, tmp_path, monkeypatch):
    for folder in (workspace, workspace / "venv"):
        script(folder / "guard", "touch planted")
        script(folder / "cat", "touch planted")
    (tmp_path / "linked").symlink_to(workspace / "venv")
    script(tmp_path / "bin/guard", "cat >/dev/null; env >env")
    path = [".", "", workspace / "venv", tmp_path / "linked", tmp_path / "bin", os.environ["PATH"]]
    monkeypatch.setenv("PATH", ":".join(map(str, path)))
    for name in ("PYTHONPATH", "BASH_ENV", "HOME", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, str(workspace))
    assert (await ask(echoing(), {"on": "check_tool_call", "command": ["guard"]})).text == "ran"
    assert os.listdir(home / "hooks") == ["env"]
    assert str(workspace) not in (home / "hooks/env").read_text()


@pytest.mark.parametrize(
    "command",
    [
        ["{work}/guard"],
        ["sh", "{work}/guard"],
        ["sh", "../../work/guard"],
        ["sh", "{work}/not-yet"],
        ["true", "--rules={work}/guard"],
        ["./into"],
        ["./through"],
        ["{work}/out"],
        ["./circle"],
        ["./interpreted"],
    ],
)
async def test_what_the_model_can_write_is_refused(ask, workspace, home, command):
    (workspace / "out").symlink_to(script(home / "hooks/own", "exit 0"))
    (home / "hooks/into").symlink_to(script(workspace / "guard", "exit 0"))
    (home / "hooks/through").symlink_to(workspace / "out")
    (home / "hooks/circle").symlink_to("circle")
    script(home / "hooks/interpreted", "").write_text(f"#!{workspace}/guard\n")
    gate = {"on": "check_tool_call", "command": [e.format(work=workspace) for e in command]}
    assert "the model can write" in (await ask(echoing(), gate)).text


async def test_ravens_home_is_safe_within_the_workspace(ask, home, tmp_path):
    script(home / "hooks/own", "exit 0")
    gate = {"on": "check_tool_call", "command": ["./own"]}
    assert (await ask(echoing(), gate, workspace=tmp_path)).text == "ran"


@pytest.mark.parametrize(
    ("keys", "mend"),
    [
        ({"on": "after_sned"}, "Did you mean 'after_send'"),
        ({"command": "sh x.sh"}, "write a list"),
        ({"command": []}, "p0.command"),
        ({"tools": "exec"}, "`tools` works only on"),
        ({"on": "notice", "holds_stream": True}, "only on after_send"),
        ({"seconds": 60}, "raise limits.hook_seconds"),
        ({"tool": "exec"}, "Did you mean 'tools'"),
    ],
)
async def test_wrong_settings_name_the_mend(ask, keys, mend):
    with pytest.raises(ConfigError, match=mend):
        await ask([], sh("after_send", "true") | keys)


async def test_the_doctor_finds_programs_that_would_not_run(hooked):
    missing = {"on": "notice", "command": ["./missing"]}
    misspelt = sh("check_tool_call", "true", tools="ecko")
    async with hooked(sh("notice", "true"), missing, misspelt) as raven:
        found = dict(await raven.hooks.by_plugin("diagnose", list, raven=raven, probe=False))
    findings = found["command_hooks"]
    assert [each.status for each in findings] == ["ok", "problem", "warning"]
    assert "'echo'" in findings[2].mend


def test_safe_mode_runs_no_program_and_keeps_tools_guarded(cli, endpoint, write):
    gate = '[plugins.command_hooks.programs.x]\non = "check_tool_call"\ncommand = ["false"]'
    write("config.toml", gate)

    def denied(*options):
        endpoint.will(uses("list_dir"), repeats_result)
        return "Denied" in cli("run", "Hi.", *options).stdout

    assert denied()
    assert denied("--safe-mode")
    assert denied("--only", "files")
    assert not denied("--safe-mode", "--without", "command_hooks")
