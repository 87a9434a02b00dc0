"""Replays: the real loop and plugins on what a run recorded."""

import asyncio
import json
import os
import re
from dataclasses import replace
from pathlib import Path

import pytest

from raven_kernel import (
    APPROVER,
    Busy,
    Decision,
    Deny,
    File,
    Image,
    ModelError,
    ToolError,
    Turn,
    hookimpl,
    tool,
)
from raven_kernel.testing import ScriptedModel, call, say
from raven_tracing import Folder, Incomplete
from raven_trajectory.bundle import Bundle
from raven_trajectory.player import Plan
from raven_trajectory.redacting import redact, residuals
from raven_trajectory.regression.cassette import minimize
from raven_trajectory.replaying import replay
from support.endpoint import repeats_result, says, uses
from support.mcp_setup import Stdio
from support.plugins import Person, hooks, plugin, toolbox

RAN = []


@tool(read_only=True)
async def look(at: str, turn: Turn, wait: float = 0):
    """Look."""
    RAN.append(at)
    await asyncio.sleep(wait)
    if at == "fault":
        raise ToolError("Too dark.")
    (turn.workspace / "made").touch()
    sights = {"much": "x" * 50_000, "file": File("made"), "image": Image.from_bytes(b"png")}
    return sights.get(at, f"saw {at}")


@tool(ask=True)
def launch() -> str:
    """Launch."""
    RAN.append("launch")
    return "launched"


TOOLS = toolbox(look, launch)


@pytest.fixture
def record(make_raven, home):
    async def record(*steps, plugins=(), text="Go.", **options):
        async with make_raven(ScriptedModel(*steps), TOOLS, *plugins, **options) as raven:
            record.raven = raven
            await raven.run(text, session="s")
        return Folder(home).session("s")

    return record


@pytest.fixture
def again(tmp_path, monkeypatch):
    """In another home and folder, from a bundle on disk."""

    async def again(traces, *plugins, strict=True, tools=(TOOLS,)):
        folder = tmp_path / os.urandom(4).hex()
        Bundle.of("a", traces).write(folder / "bundle")
        RAN.clear()
        with monkeypatch.context() as patch:
            patch.setenv("RAVEN_HOME", str(folder / "home"))
            patch.setenv("HOME", str(folder))
            patch.chdir(folder)
            loaded = Bundle.load(folder / "bundle").traces
            outcome = await replay(loaded, Plan(strict), {"plugins": [*tools, *plugins]})
        assert (RAN, os.listdir(folder)) == ([], ["bundle"])
        return outcome

    return again


def places(outcome):
    return [(each.kind, each.index, each.field) for each in outcome.divergences]


async def test_all_that_a_turn_can_meet_replays_with_no_divergence(record, again, workspace):
    async def interrupted(request):
        record.raven.submit(record.raven.request("And b.", session="s", busy=Busy.INJECT))
        await asyncio.sleep(0.01)
        return call("launch")

    await record(say("Hello."), text="On 2030-01-01 09:00, hi.")
    traces = await record(
        ModelError("rate_limit", "slow down", retry_after=5),
        [call("look", at="slow", wait=0.02), *(call("look", at=e) for e in ("fault", "much"))],
        [call("look", at="file"), call("look", at="image"), call("look"), call("absent")],
        interrupted,
        say(""),
        call("write_file", path=str(workspace / "a.txt"), content="é"),
        call("read_file", path="~/.ssh/id_rsa"),
        call("tool_search", query="web"),
        say(f"Done in {workspace}."),
        services={APPROVER: Person(True)},
    )
    outcome = await again(traces)
    assert (outcome.divergences, outcome.stopped, outcome.notes) == ([], None, [])
    assert (outcome.steps, len(outcome.calls)) == (9, 11)
    assert [each.text for each in outcome.replies] == ["Hello.", f"Done in {workspace}."]


@pytest.mark.parametrize("person", [None, Person(False, "not today")])
async def test_a_refusal_replays(record, again, person):
    traces = await record(
        call("launch"), say("{result}"), services={APPROVER: person} if person else {}
    )
    outcome = await again(traces)
    assert outcome.divergences == []
    assert outcome.replies[0].status == ("answered" if person else "needs_approval")


@pytest.mark.parametrize(
    "failures",
    [
        [ModelError("auth", "no")] * 2,
        [ModelError("server", "oops")] * 4 + [say("By the fallback.")],
        [ValueError("a provider's bug")],
        [call("look", at="much"), ModelError("overflow", "long", window=4000), say("Lighter.")],
    ],
)
async def test_failures_replay(record, again, failures):
    traces = await record(*failures, settings={"fallbacks": [{"model": "scripted/other"}]})
    outcome = await again(traces)
    assert (outcome.divergences, outcome.replies[0].status) == ([], traces[0].end.status)


@pytest.mark.parametrize("during", ["model", "tool"])
async def test_a_stopped_turn_replays_as_far_as_it_got(record, again, during):
    async def stop(request):
        asyncio.get_running_loop().call_later(0.05, asyncio.ensure_future, record.raven.stop("s"))
        await asyncio.sleep(100 if during == "model" else 0)
        return call("look", at="slow", wait=100)

    await record(call("look", at="a"), stop)
    outcome = await again(await record(say("Next.")))
    assert (outcome.divergences, outcome.stopped, outcome.replies[1].text) == ([], None, "Next.")


def shouting(text):
    return text.upper()


CHANGES = {
    "before_user_inbound": (shouting, ("llm", 0, "messages[0]")),
    "before_iteration": (lambda tools: Decision(tools=tools[:1]), ("llm", 0, "tools")),
    "before_execute_tools": (lambda: Decision(answer="No."), ("tool", 0, "call")),
    "check_tool_call": (lambda: Deny("no"), ("tool", 0, "status")),
    "after_tool_call": (lambda result: replace(result, text="x"), ("llm", 1, "messages[2]")),
    "after_send": (lambda text: f"{text}!", ("reply", 0, "text")),
}


@pytest.mark.parametrize("hook", CHANGES)
async def test_a_changed_hook_is_the_first_divergence(record, again, hook):
    function, place = CHANGES[hook]
    changed = plugin("changed", **{hook: hookimpl(function)})
    outcome = await again(await record(call("look", at="a"), say("Done.")), changed)
    assert (places(outcome), outcome.stopped) == ([place], "diverged")


async def test_hooks_run_again_on_the_tools_own_result(record, again):
    def after_tool_call(result):
        return replace(result, text=f"[{result.text}]")

    traces = await record(call("look", at="a"), say("Done."), plugins=[hooks(after_tool_call)])
    assert (await again(traces, hooks(after_tool_call))).divergences == []
    outcome = await again(traces)
    [found] = outcome.divergences
    assert (found.recorded["text"], found.live["text"]) == ("[saw a]", "saw a")
    assert "not on here: mine" in outcome.notes[0]


async def test_warn_tells_each_divergence_once_and_reaches_the_end(record, again):
    def before_user_inbound(text):
        return text.replace("01", "02")

    traces = await record(call("look", at="a"), say("Done."), text="On 2030-01-01 09:00.")
    outcome = await again(traces, hooks(before_user_inbound), strict=False)
    assert (places(outcome), outcome.stopped) == ([("llm", 0, "messages[0]")], None)


async def test_a_recording_can_run_out(record, again):
    def after_iteration():
        return Decision(rollback=True)

    outcome = await again(await record(say("Done.")), hooks(after_iteration), strict=False)
    assert (places(outcome), outcome.stopped) == ([("llm", 1, "call")], "exhausted")


async def test_no_other_plugin_takes_a_call_over_and_no_channel_hears(record, again):
    class Eager:
        @hookimpl(tryfirst=True)
        async def run_tool(self):
            RAN.append("tool")

        @hookimpl(tryfirst=True)
        async def call_model(self):
            RAN.append("model")

        @hookimpl(tryfirst=True)
        async def dispatch_turn(self):
            RAN.append("turn")

        @hookimpl
        def register_channels(self):
            return {"": self}

        async def send(self, chat, reply):
            RAN.append("sent")

    assert (await again(await record(call("look", at="a"), say("Done.")), Eager)).divergences == []


async def test_absent_tools_are_stood_in_for_and_no_server_starts(record, again, home):
    server = Stdio(home, "s", "t")
    traces = await record(call("mcp_s_t"), call("launch"), say("Done."))
    assert (await again(traces, tools=())).divergences == []
    started = server.pids
    assert (await replay(traces, Plan(True), {})).divergences == []
    assert server.pids == started


async def test_a_redacted_copy_keeps_images_apart(record, again):
    numbers = iter(range(9))

    @tool
    def screenshot() -> Image:
        """See."""
        return Image.from_bytes(bytes([next(numbers)]))

    camera = plugin("camera", tools=[screenshot])
    traces = await record(*(call("screenshot") for _ in range(5)), say("Done."), plugins=[camera])
    copy = redact(Bundle.of("a", traces))
    assert ((await again(copy.traces)).divergences, residuals(copy)) == ([], [])


async def test_a_damaged_recording_is_refused_before_it_is_played(record, again):
    [trace] = await record(call("look", at="a"), say("Done."))
    trace.payloads.data[trace.calls[0].result] = {"role": "nobody"}
    with pytest.raises(Incomplete, match="missing or damaged"):
        await again([trace])


def test_the_command_names_the_divergence_and_has_its_own_statuses(cli, endpoint, write):
    endpoint.will(uses("list_dir"), says("Done."))
    trace = json.loads(cli("run", "--json", "Go.").stdout)["trace"]
    assert cli("trajectory", "replay", trace, "--strict").returncode == 0
    source = "from raven_kernel import hookimpl\nafter_send = hookimpl(lambda text: text + '!')"
    loud = ("-p", write("loud.py", source))
    done = cli("trajectory", "replay", trace, "--strict", *loud)
    assert done.returncode == 2
    assert 'reply 0, text\n  recorded: "Done."\n  live:     "Done.!"' in done.stdout
    done = cli("trajectory", "replay", trace, "--json", *loud)
    assert (done.returncode, json.loads(done.stdout)["divergences"][0]["live"]) == (0, "Done.!")
    for wrong in (["absent"], [trace, "--nope"], [trace, "--live-from", "2"], [trace, "-p", "x"]):
        done = cli("trajectory", "replay", *wrong)
        assert (done.returncode, done.stderr[:7]) == (1, "Error: ")
    assert len(endpoint.requests) == 2


def test_a_replay_goes_on_live_and_that_run_replays_too(cli, endpoint, workspace):
    (plan := workspace / "plan.txt").write_text("Friday")
    endpoint.will(uses("read_file", path=str(plan)), says("Recorded."))
    trace = json.loads(cli("run", "--json", "Go.").stdout)["trace"]
    (other := workspace / "other").mkdir()
    (other / "plan.txt").write_text("Monday")
    endpoint.will(uses("read_file", path="plan.txt"), repeats_result)
    done = cli("trajectory", "replay", trace, "--live-from", "1", "-w", other, "--json")
    reply = json.loads(done.stdout)["reply"]
    assert (done.returncode, reply["text"]) == (0, "Monday")
    assert endpoint.requests[-1].results == ["Friday", "Monday"]
    assert str(other / "plan.txt") in str(endpoint.requests[-1].messages[2])
    assert cli("trajectory", "replay", reply["trace"], "--strict").returncode == 0


async def shared(traces, again):
    """The divergences of a recording, and of its cassette."""
    cassette = minimize(Bundle.of("a", traces))
    return (await again(traces)).divergences + (await again(cassette.traces)).divergences


@pytest.mark.parametrize("folder", ["", "project"])
async def test_paths_from_the_users_folder_and_upwards_replay(record, again, folder):
    (workspace := Path.home() / folder).mkdir(exist_ok=True)
    paths = (f"~/{folder or '.'}/a.txt", "../b.txt", str(Path.home() / ".ssh/config"))
    calls = [call("write_file", path=path, content="x") for path in paths]
    traces = await record(*calls, say("Done."), workspace=workspace)
    assert [each.status for each in traces[0].calls] == ["ok", "denied", "denied"]
    assert await shared(traces, again) == []


async def test_a_rule_that_denied_a_call_holds_in_any_home(record, again, cli, workspace):
    assert cli("permissions", "deny", "exec(touch)", "--here").returncode == 0
    rules = {"plugins.permissions.deny": [f"read_file({workspace}/private)"]}
    calls = call("exec", command="touch a"), call("read_file", path="private/a")
    traces = await record(*calls, call("list_dir"), say("Done."), settings=rules)
    assert [each.status for each in traces[0].calls] == ["denied", "denied", "ok"]
    assert await shared(traces, again) == []
    assert cli("permissions", "deny", "list_dir", "--here").returncode == 0
    assert places(await replay(traces, Plan(True), {})) == [("tool", 2, "status")]


async def test_a_turn_after_an_undo_replays(record, again, cli):
    await record(call("write_file", path="a.txt", content="x"), say("Done."))
    assert cli("undo").returncode == 0
    traces = await record(say("Noted."))
    assert "undid" in traces[1].payloads.messages(traces[1].steps[0].input)[-1].context
    assert await shared(traces, again) == []


async def test_a_folder_within_chinese_is_taken_out(record, workspace):
    traces = await record(say("好。"), text=f"请看{workspace}里的文件")
    [copy] = redact(Bundle.of("a", traces)).traces
    assert copy.payloads.request(copy.turn.request).text == "请看/workspace里的文件"


@pytest.mark.parametrize(
    ("old", "new"), [('"start":"....', '"start":"9999'), ('"answered"', "5"), ('"model":"', '"":"')]
)
async def test_the_command_refuses_a_damaged_span(record, cli, old, new):
    Bundle.of("a", await record(say("Done."))).write(Path("bundle"))
    spans = Path("bundle/spans.jsonl")
    spans.write_text(re.sub(old, new, spans.read_text()))
    done = cli("trajectory", "replay", "bundle")
    assert (done.returncode, done.stderr[:7]) == (1, "Error: ")


async def test_a_replay_needs_no_key_and_tells_no_program_of_events(record, home, tmp_path):
    config = f"""
        api_key = "${{ABSENT_KEY}}"
        fallbacks = [{{ model = "openai/m", api_key = "${{ABSENT_KEY}}" }}]
        [plugins.command_hooks.programs.bell]
        on = "turn_ended"
        command = ["touch", "{tmp_path}/rung"]
    """
    traces = await record(say("Done."))
    (home / "config.toml").write_text(config)
    outcome = await replay(traces, Plan(True), {"plugins": [TOOLS, "command_hooks"]})
    assert (outcome.divergences, outcome.notes) == ([], [])
    assert not (tmp_path / "rung").exists()


async def test_a_call_that_held_a_secret_replays(record, again, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", secret := "a1B2c3D4e5F6g7")
    traces = await record(call("write_file", path="a.txt", content=secret), say("Done."))
    [span] = traces[0].calls
    assert (span.status, span.arguments["content"]) == ("ok", "[secret:MY_TOKEN]")
    assert (await replay(traces, Plan(True), {})).divergences == []
    assert await shared(traces, again) == []


async def test_a_note_is_in_the_language_of_whoever_replays(record, cli):
    await record(say("好。"), settings={"language": "zh"})
    assert "not on here" in cli("trajectory", "replay", "last").stderr
