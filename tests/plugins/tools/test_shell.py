import json
import os
import sys
import tracemalloc

import pytest

from raven_kernel import APPROVER, EXECUTOR
from raven_kernel.testing import ScriptedModel, call, say
from support.checks import exists, until, wait_for
from support.endpoint import says, uses
from support.plugins import Answering, Person, Pretend


@pytest.fixture(autouse=True)
def on_the_host(write):
    """These tests know children by their ids, which a sandbox would number anew."""
    write("config.toml", "[plugins.sandbox]\nenabled = false")


FULL = {"mode": "full"}
# One child in the shell's group, one in a session of its own, and one that ignores SIGTERM.
FAMILY = (
    "sleep 60 & echo $! >> pids; "
    f'{sys.executable} -c \'import os, time; os.setsid(); open("left", "w"); time.sleep(60)\' & '
    "echo $! >> pids; (trap '' TERM; sleep 60) & echo $! >> pids; echo $$ >> pids; "
    "until [ -e left ]; do sleep 0.01; done; touch ready"
)


@pytest.fixture
async def run(make_raven):
    async with make_raven(settings=FULL) as raven:
        yield lambda command, **more: raven.call_tool("exec", command=command, **more)


def survivors(workspace):
    pids = [int(pid) for pid in (workspace / "pids").read_text().split()]
    assert len(pids) == 4
    return list(filter(exists, pids))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("echo out; echo err >&2; basename $PWD", "out\nerr\nwork\n"),
        ("cat", "(no output)"),
        ("echo oops; exit 3", "oops\n[exit code 3]"),
        ("kill -9 $$", "[exit code 137]"),
        (r"printf 'caf\xe9 \xff 中'", r"caf\xe9 \xff 中"),
        ("yes | head -1", "y\n"),
        (r"echo \&", "&\n"),
        ("sleep 60 &", "[What ran behind & has ended with the command; use background instead]"),
    ],
)
async def test_what_the_model_gets(run, command, expected):
    assert await run(command) == expected


@pytest.mark.parametrize("arguments", [{"timeout": 0}, {"timeout": 120_000}])
async def test_a_senseless_time_limit_is_explained(run, arguments):
    assert "in seconds" in await run("true", **arguments)


async def test_a_command_past_its_limit_is_ended_with_its_children(run, workspace):
    result = await run(f"{FAMILY}; echo so far; sleep 60", timeout=3)
    assert (result, survivors(workspace)) == ("so far\n[timed out after 3 s]", [])


async def test_background_jobs_end_with_their_command(run, workspace):
    assert (await run(f"{FAMILY}; echo done"), survivors(workspace)) == ("done\n", [])


async def test_stop_ends_the_command_and_the_conversation_goes_on(make_raven, workspace):
    model = ScriptedModel(call("exec", command=f"{FAMILY}; sleep 60"), say("ok"))
    async with make_raven(model, settings=FULL) as raven:
        turn = raven.submit(raven.request("do it", session="s"))
        await until((workspace / "ready").exists)
        assert (await raven.run("/stop", session="s")).text == "Stopped."
        assert ((await turn).status, survivors(workspace)) == ("cancelled", [])
        await raven.run("continue", session="s")
    asked, _, result, again = model.requests[1].messages
    assert (asked.text, result.status, again.text) == ("do it", "cancelled", "continue")


def test_no_child_outlives_a_killed_raven(cli, endpoint, workspace):
    endpoint.will(uses("exec", command=f"{FAMILY}; sleep 60"))
    with cli.start("run", "--mode", "full", "x") as process:
        wait_for((workspace / "ready").exists)
        process.kill()
    assert wait_for(lambda: survivors(workspace) == [])


async def test_200_megabytes_of_output_stay_out_of_memory_and_the_request(run):
    tracemalloc.start()
    result = await run("echo first; yes | head -c 200000000; echo last")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result.startswith("first\n")
    assert "last\n\n[The command printed 200000011 bytes" in result
    assert len(result) < 31_000
    assert peak < 40_000_000


async def test_no_secret_is_in_a_commands_environment_unless_named(make_raven, monkeypatch):
    secrets = ["OPENAI_API_KEY", "RAVEN_API_KEY", "GITHUB_TOKEN", "DATABASE_URL", "ODD", "LC_TOKEN"]
    for name in secrets:
        monkeypatch.setenv(name, "hush")
    monkeypatch.setenv("https_proxy", "http://me:hush@127.0.0.1:1")
    monkeypatch.setenv("NAMED", "shared")
    async with make_raven(settings={**FULL, "plugins.shell.pass_env": ["NAMED"]}) as raven:
        printed = await raven.call_tool("exec", command="env")
    assert "hush" not in printed
    assert {"NAMED=shared", f"PATH={os.environ['PATH']}"} <= set(printed.splitlines())


def test_with_nobody_to_ask_a_command_does_not_run_and_the_exit_status_is_3(
    cli, endpoint, workspace
):
    endpoint.will(uses("exec", command="touch marker"), says("I could not."))
    done = cli("run", "--json", "x")
    assert (done.returncode, (workspace / "marker").exists()) == (3, False)
    assert json.loads(done.stdout)["tool_calls"] == [{"name": "exec", "status": "denied"}]
    assert "nobody is there" in endpoint.requests[1].results[0]
    assert "--mode full" in done.stderr


async def test_an_approved_command_runs(make_raven):
    async with make_raven(services={APPROVER: (person := Person(True))}) as raven:
        assert await raven.call_tool("exec", command="echo hi") == "hi\n"
    assert person.asked == [("exec", "No full sandbox can hold it here.")]


async def test_in_a_sandbox_only_further_rights_ask(make_raven, tmp_path, workspace, home):
    async with make_raven(services={EXECUTOR: (sandbox := Pretend(True))}) as raven:
        person = Answering(raven, 0)
        await raven.call_tool("exec", command="ls", write=["sub"])
        await raven.call_tool("exec", command="pip install x", network=True, write=[str(tmp_path)])
        assert "Denied" in await raven.call_tool("exec", command="ls", read=[str(home)])
        assert "no machine" in await raven.call_tool("exec", command="ls", machine="lab")
    (question,) = person.questions
    assert f"exec(pip install) +network +write:{tmp_path}" in question.choices[1]
    plain, granted = (each.access for each in sandbox.commands)
    assert (plain.network, granted.network) == (False, True)
    assert plain.level(f"{workspace}/a") == granted.level(f"{tmp_path}/a") == "write"
    assert plain.level(f"{tmp_path}/a") != "write"
    assert granted.level(f"{home}/config.toml") == "none"


async def test_a_background_command_is_polled_to_its_end(make_raven, workspace):
    command = "echo one; until [ -e go ]; do sleep 0.01; done; echo two"
    async with make_raven(settings=FULL) as raven:
        started = await raven.call_tool("exec", command=command, background=True)
        assert "[job 1 is running" in started
        (workspace / "go").touch()
        ended = await raven.call_tool("job", id=1)
        assert (started + ended).count("one") == 1
        assert ended.endswith("two\n[exit code 0]")
        assert "no job 1" in await raven.call_tool("job", id=1)


@pytest.mark.parametrize("how", ["stopped", "left running"])
async def test_a_background_command_ends_when_stopped_or_with_raven(make_raven, workspace, how):
    async with make_raven(
        ScriptedModel(call("job", id=1), say("{result}")), settings=FULL
    ) as raven:
        await raven.call_tool("exec", command=f"{FAMILY}; sleep 60", background=True)
        await until((workspace / "ready").exists)
        assert "no job 1" in (await raven.run("from another session")).text
        if how == "stopped":
            assert await raven.call_tool("job", id=1, stop=True) == "[stopped]"
            assert survivors(workspace) == []
    assert survivors(workspace) == []


@pytest.mark.parametrize("odd", ["\0", "\ud800"], ids=["NUL", "half a character"])
async def test_what_is_not_text_is_refused_in_plain_words(run, odd):
    assert "bytes of text and no NUL" in await run(f"echo {odd}")
    assert "is not a path" in await run("true", read=[odd])


async def test_a_secret_that_is_printed_across_two_polls_is_still_masked(make_raven, workspace):
    command = "printf 'is %s' ${T:0:9}; until [ -e go ]; do sleep 0.01; done; echo ${T:9}"
    async with make_raven(settings={**FULL, "plugins.secrets.env.T": "abcdefghijkl"}) as raven:
        said = await raven.call_tool("exec", command=command, secrets=["T"], background=True)
        (workspace / "go").touch()
        said += await raven.call_tool("job", id=1)
    assert "abc" not in said
    assert said.endswith("[secret:T]\n[exit code 0]")
