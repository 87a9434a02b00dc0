import asyncio
import itertools
import json

import pytest

from raven_kernel import File, Turn, tool
from raven_kernel.testing import ScriptedModel, call, say
from support.checks import assert_valid_chat, assert_valid_history
from support.endpoint import calls, chunk, events, part, refusal, says, uses
from support.plugins import hooks, results, toolbox

NOTHING = events(chunk(content=None), chunk("stop"), "[DONE]")


async def test_neighbouring_reads_run_together_and_a_write_runs_alone(make_raven):
    log, pair = [], asyncio.Barrier(2)

    @tool(read_only=True)
    async def look(name: str) -> str:
        """Look."""
        await pair.wait()
        log.append(name)
        return name

    @tool
    async def change() -> str:
        """Change."""
        log.append("change")
        return "changed"

    a, b, c, d = (call("look", name=name) for name in "abcd")
    model = ScriptedModel([a, b, call("change"), c, d], say("done"))
    async with make_raven(model, toolbox(look, change)) as raven:
        await raven.run("x")
    assert (set(log[:2]), log[2], set(log[3:])) == ({"a", "b"}, "change", {"c", "d"})
    assert results(model.requests[1]) == ["a", "b", "changed", "c", "d"]


async def test_one_failing_call_leaves_the_others(make_raven):
    @tool(read_only=True)
    def divide(by: int) -> float:
        """Divide."""
        return 6 / by

    model = ScriptedModel([call("divide", by=n) for n in (2, 0, 3)], say("done"))
    async with make_raven(model, toolbox(divide)) as raven:
        reply = await raven.run("x")
    assert results(model.requests[1]) == [
        "3.0",
        "Error: ZeroDivisionError: division by zero",
        "2.0",
    ]
    assert sorted(each.status for each in reply.tool_calls) == ["error", "ok", "ok"]


async def test_a_turn_may_take_a_hundred_steps_and_polling_is_no_repeat(make_raven):
    counter = itertools.count()

    @tool
    async def poll() -> int:
        """Poll."""
        return next(counter)

    model = ScriptedModel(*[call("poll")] * 101)
    async with make_raven(model, toolbox(poll)) as raven:
        reply = await raven.run("x")
    assert (reply.status, len(model.requests)) == ("failed", 100)
    assert "after 100 steps" in reply.error


@pytest.mark.parametrize("cycle", [["a.txt"], ["a.txt", "b.txt"]])
async def test_a_model_that_repeats_itself_is_warned_and_then_stopped(
    make_raven, endpoint, workspace, cycle
):
    (workspace / "a.txt").write_text("same")
    endpoint.will(*[uses("read_file", path=name) for name in cycle] * 20)
    async with make_raven() as raven:
        reply = await raven.run("x")
    assert reply.status == "failed"
    assert "kept repeating read_file" in reply.error
    assert len(reply.tool_calls) <= 10
    assert "You are repeating" in json.dumps(endpoint.requests[-1].messages)
    assert_valid_chat(endpoint.requests[-1].messages)


async def test_an_empty_answer_is_asked_for_again(make_raven):
    model = ScriptedModel(say(" \n"), say("here"))
    async with make_raven(model) as raven:
        assert (await raven.run("x")).text == "here"
    assert [each.role for each in model.requests[1].messages] == ["user", "user"]


def test_a_model_that_always_answers_with_nothing_fails_the_turn(cli, endpoint):
    endpoint.always = NOTHING
    done = cli("run", "hi")
    assert (done.returncode, done.stdout, len(endpoint.requests)) == (1, "", 3)
    assert "empty answer" in done.stderr


async def test_neither_an_empty_answer_nor_an_error_becomes_the_models_speech(make_raven, endpoint):
    endpoint.will(NOTHING, *[refusal(500, "exploded")] * 4, says("hi"))
    async with make_raven() as raven:
        failed = await raven.run("first", session="s")
        assert (failed.status, failed.text, failed.error_kind) == ("failed", "", "server")
        assert (await raven.run("hello", session="s")).text == "hi"
    last = endpoint.requests[-1].messages
    assert "assistant" not in [message["role"] for message in last]
    assert "exploded" not in json.dumps(last)


def test_an_answer_that_was_cut_off_is_shown_but_is_no_success(cli, endpoint):
    endpoint.will(says("The answer is", finish="length"))
    done = cli("run", "hi")
    assert (done.returncode, done.stdout) == (1, "The answer is\n")
    assert "max_output_tokens" in done.stderr


async def test_an_unknown_tool_gets_the_nearest_name_and_the_history_stays_valid(
    make_raven, endpoint
):
    endpoint.will(calls(part("read file!", {}), part("", {}, "call_2", 1)), says("sorry"))
    async with make_raven() as raven:
        assert (await raven.run("x")).text == "sorry"
    request = endpoint.requests[1]
    assert "no tool 'read file!'. Did you mean 'read_file'?" in request.results[0]
    names = [each["function"]["name"] for each in request.messages[2]["tool_calls"]]
    assert names == ["read_file_", "unnamed"]


@pytest.mark.parametrize(
    "point",
    [
        "before_iteration",
        "before_model_call",
        "before_execute_tools",
        "check_tool_call",
        "run_tool",
        "after_tool_call",
        "after_iteration",
        "after_send",
        *(f"event {number}" for number in range(1, 16)),
    ],
)
async def test_cancellation_at_any_point_leaves_a_valid_history(make_raven, events, point):
    reached = asyncio.Event()

    async def hang():
        due = not point.startswith("event") or point == f"event {len(events)}"
        if due and not reached.is_set():
            reached.set()
            await asyncio.Event().wait()

    @tool(read_only=True)
    async def look() -> str:
        """Look."""
        return "seen"

    hang.__name__ = "on_event" if point.startswith("event") else point
    model = ScriptedModel([call("look"), call("look")], say("done"))
    async with make_raven(model, hooks(hang, tools=[look])) as raven:
        turn = raven.submit(raven.request("first", session="s"))
        await reached.wait()
        assert await raven.stop("s")
        assert (await turn).status == "cancelled"
    kinds = [event.type for event in events]
    assert kinds.count("tool_started") == kinds.count("tool_finished")
    assert kinds[-1] == "turn_ended"
    async with make_raven(model := ScriptedModel(say("ok"))) as raven:
        assert (await raven.run("again", session="s")).text == "ok"
    assert_valid_history(model.requests[0].messages)
    assert "interrupted" not in [each.status for each in model.requests[0].messages]


async def test_a_turn_submitted_again_goes_on_from_its_log(make_raven):
    runs = []

    @tool
    async def pay() -> str:
        """Pay."""
        runs.append("paid")
        return "paid"

    model = ScriptedModel(call("pay"), OSError("crash"), say("{result}"))
    request = make_raven().request("pay once", session="s")
    replies = []
    for _ in range(3):
        async with make_raven(model, toolbox(pay)) as raven:
            replies.append((await raven.submit(request)).text)
    assert (replies, runs) == (["", "paid", "paid"], ["paid"])
    assert [each.role for each in model.requests[-1].messages] == ["user", "assistant", "tool"]


async def test_a_turn_submitted_again_keeps_its_files_and_its_distrust(make_raven, workspace):
    @tool
    async def download(turn: Turn) -> File:
        """Download."""
        turn.untrusted = True
        (workspace / "page.html").touch()
        return File("page.html")

    @tool
    async def is_untrusted(turn: Turn) -> str:
        """Say."""
        return str(turn.untrusted)

    model = ScriptedModel(call("download"), OSError("crash"), call("is_untrusted"), say("{result}"))
    request = make_raven().request("get it", session="s")
    for expected in ("", "True", "True"):
        async with make_raven(model, toolbox(download, is_untrusted)) as raven:
            reply = await raven.submit(request)
        assert (reply.text, reply.files) == (expected, (File(workspace / "page.html"),))


async def test_a_file_whose_name_cannot_be_stored_is_its_calls_error(make_raven, workspace):
    @tool
    async def export() -> File:
        """Export."""
        (path := workspace / "caf\udce9").touch()
        return File(path)

    async with make_raven(ScriptedModel(call("export"), say("{result}")), toolbox(export)) as raven:
        reply = await raven.run("x")
    assert (reply.text, reply.files) == ("Error: a file's path is not UTF-8. Rename it.", ())


async def test_text_that_is_not_unicode_reaches_the_file_and_the_endpoint(make_raven, endpoint):
    endpoint.will(events(chunk(content="\ud83d"), chunk(content="\ude00 \ud83d"), chunk("stop")))
    endpoint.will(says("ok"))
    async with make_raven() as raven:
        assert (await raven.run("caf\udce9", session="s")).text == "😀 \ufffd"
        assert (await raven.run("more", session="s")).text == "ok"
