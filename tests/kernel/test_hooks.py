import asyncio
import threading
from dataclasses import replace

import pytest

from raven_kernel import (
    Decision,
    Deny,
    Message,
    ModelResponse,
    Origin,
    Reply,
    SlashCommand,
    ToolResult,
    TurnEnded,
    tool,
)
from raven_kernel.testing import ScriptedModel, call, say
from support.checks import assert_valid_history
from support.plugins import hooks, plugin, results, toolbox, transcript

QUICK = {"limits.hook_seconds": 0.2}


@tool(read_only=True)
async def echo(text: str) -> str:
    """Repeat a text."""
    return text


async def test_inbound_hooks_are_piped_and_run_for_users_only(make_raven):
    def shout():
        def before_user_inbound(text):
            return Decision(text=text + "!", note="noted")

        return before_user_inbound

    model = ScriptedModel(*[say("ok")] * 6)
    async with make_raven(model, plugin("a", shout()), plugin("b", shout())) as raven:
        for origin in Origin:
            await raven.run("hi", origin=origin)
    assert [request.messages[0].text for request in model.requests] == ["hi!!"] + ["hi"] * 5
    assert model.requests[0].messages[0].context.endswith("noted\nnoted")


async def test_an_inbound_answer_ends_the_chain_and_reaches_no_model_or_history(make_raven):
    later = []

    def before_user_inbound(text):
        return Decision(answer="handled") if text == "secret" else None

    def second():
        def before_user_inbound(text):
            later.append(text)

        return plugin("second", before_user_inbound)

    model = ScriptedModel(say("ok"))
    async with make_raven(model, hooks(before_user_inbound), second()) as raven:
        assert (await raven.run("secret", session="s")).text == "handled"
        await raven.run("next", session="s")
    assert later == ["next"]
    assert "secret" not in transcript(model.requests[0])


async def test_before_iteration_changes_the_tools_and_adds_a_note(make_raven):
    def before_iteration(tools, turn):
        if turn.iteration == 1:
            return Decision(tools=[each for each in tools if each.name == "exec"], note="careful")
        return None

    model = ScriptedModel(call("echo", text="a"), call("echo", text="b"), say("done"))
    async with make_raven(model, hooks(before_iteration, tools=[echo])) as raven:
        await raven.run("x")
    assert [each.name for each in model.requests[0].tools] == ["exec"]
    assert model.requests[0].messages[-1].context == "careful"
    hidden, shown = results(model.requests[2])
    assert ("no tool 'echo'" in hidden, shown) == (True, "b")


@pytest.mark.parametrize("phase", ["before_iteration", "before_execute_tools", "after_iteration"])
async def test_a_phase_can_answer_and_leaves_a_valid_history(make_raven, phase):
    def hook(turn):
        return Decision(answer="enough") if turn.request.text == "first" else None

    hook.__name__ = phase
    model = ScriptedModel(*[call("echo", text="ran")] * (phase != "before_iteration"), say("ok"))
    async with make_raven(model, hooks(hook, tools=[echo])) as raven:
        assert (await raven.run("first", session="s")).text == "enough"
        await raven.run("second", session="s")
    last = model.requests[-1]
    assert_valid_history(last.messages)
    assert last.messages[-2].text == "enough"
    assert ("ran" in results(last)) == (phase == "after_iteration")


async def test_a_rollback_takes_the_step_back_also_after_a_restart(make_raven):
    def after_iteration(message):
        return Decision(rollback=True, note="be polite") if message.text == "rude" else None

    def before_execute_tools(calls):
        return Decision(rollback=True)

    model = ScriptedModel(call("echo", text="never"), say("rude"), say("kind"), say("again"))
    async with make_raven(
        model, hooks(after_iteration, before_execute_tools, tools=[echo])
    ) as raven:
        reply = await raven.run("x", session="s")
    assert (reply.text, reply.tool_calls) == ("kind", ())
    async with make_raven(model) as raven:
        await raven.run("y", session="s")
    assert [each.text or each.context for each in model.requests[-1].messages] == [
        "x",
        "be polite",
        "kind",
        "y",
    ]


async def test_endless_rollbacks_end_at_the_iteration_limit(make_raven):
    def after_iteration():
        return Decision(rollback=True)

    model = ScriptedModel(*[say("no")] * 3)
    async with make_raven(
        model, hooks(after_iteration), settings={"limits.iterations": 3}
    ) as raven:
        assert "after 3 steps" in (await raven.run("x")).error


async def test_a_turn_with_no_answer_can_be_rescued(make_raven):
    def terminal_answerless(reason):
        return f"Sorry: {reason}"

    async with make_raven(ScriptedModel(*[say("")] * 3), hooks(terminal_answerless)) as raven:
        reply = await raven.run("x")
    assert reply.status == "answered"
    assert reply.text.startswith("Sorry: The model gave an empty answer")


@pytest.mark.parametrize("holds", [True, False])
async def test_a_plugin_can_hold_the_stream_back(make_raven, events, holds):
    def after_send(text):
        return text.replace("secret", "***")

    censor = plugin("censor", after_send, holds_stream=holds)
    async with make_raven(ScriptedModel(say("a secret")), censor) as raven:
        assert (await raven.run("x")).text == "a ***"
    assert any(event.type == "text_delta" for event in events) != holds


async def test_requests_and_results_can_be_changed(make_raven):
    def before_model_call(request):
        return replace(request, system="replaced")

    def after_tool_call(call, result):
        return replace(result, text=f"{call.name} said {result.text}")

    model = ScriptedModel(call("echo", text="hi"), say("{result}"))
    async with make_raven(model, hooks(before_model_call, after_tool_call, tools=[echo])) as raven:
        assert (await raven.run("x")).text == "echo said hi"
    assert model.requests[0].system == "replaced"


async def test_instructions_stay_in_the_prefix_and_context_rides_with_the_message(
    make_raven, clock
):
    def add_instructions():
        return "Speak French."

    def add_context(text):
        return f"recalled for {text}"

    model = ScriptedModel(say("un"), say("deux"))
    for text in ("one", "two"):
        async with make_raven(model, hooks(add_instructions, add_context)) as raven:
            await raven.run(text, session="s")
        await clock.sleep(120)
    first, second = model.requests
    assert first.system == second.system
    assert first.system.endswith("Speak French.")
    assert second.messages[:1] == first.messages
    assert [each.context for each in second.messages[::2]] == [
        "Now: Tue 2030-01-01 09:00 +0000\nrecalled for one",
        "Now: Tue 2030-01-01 09:02 +0000\nrecalled for two",
    ]


async def test_the_model_and_the_tools_can_be_taken_over(make_raven):
    def call_model(request):
        if request.messages[-1].role == "tool":
            return ModelResponse(Message("assistant", request.messages[-1].text))
        return None

    def run_tool(call):
        return ToolResult(f"replayed {call.arguments}")

    model = ScriptedModel(call("echo", text="hi"))
    async with make_raven(model, hooks(call_model, run_tool, tools=[echo])) as raven:
        assert (await raven.run("x")).text == "replayed {'text': 'hi'}"


async def test_the_spine_and_the_loop_can_be_taken_over(make_raven):
    def dispatch_turn(request):
        if request.text == "far":
            return Reply(text="elsewhere", session=request.session, trace=request.id)
        return None

    def run_turn(turn):
        if turn.request.text == "fail":
            raise OSError("no loop")
        return turn.reply("my loop")

    async with make_raven(None, hooks(dispatch_turn, run_turn)) as raven:
        assert (await raven.run("far")).text == "elsewhere"
        assert (await raven.run("near")).text == "my loop"
        assert (await raven.run("fail")).error == "OSError: no loop"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: 42, "cannot return a int"),
        (lambda: Decision(rollback=True), "decides only answer, text"),
        (lambda: Decision(text=42), "must be a string"),
        (lambda: exit(3), "called exit(3)"),
        (lambda: next(iter(())), "StopIteration"),
    ],
)
async def test_a_faulty_phase_is_skipped_and_reported(make_raven, notices, home, body, expected):
    def after_send():
        return body()

    async with make_raven(ScriptedModel(say("hi")), hooks(after_send)) as raven:
        assert (await raven.run("x")).text == "hi"
    assert "Plugin mine: after_send was skipped" in notices()
    assert expected in notices()
    assert '"plugin": "mine"' in (home / "logs/raven.log").read_text()


@pytest.mark.parametrize("style", ["sync", "async"])
async def test_a_stuck_hook_costs_a_turn_its_limit_once(make_raven, notices, home, style):
    release = threading.Event()

    def stuck():
        release.wait()

    async def stuck_async():
        await asyncio.Event().wait()

    hook = stuck if style == "sync" else stuck_async
    hook.__name__ = "before_iteration"
    model = ScriptedModel(call("echo", text="a"), call("echo", text="b"), say("done"))
    async with make_raven(model, hooks(hook, tools=[echo]), settings=QUICK) as raven:
        assert (await raven.run("x")).text == "done"
    release.set()
    assert notices().count("Plugin mine: before_iteration was skipped: it took more than") == 1
    assert '"plugin": "mine"' in (home / "logs/raven.log").read_text()


@pytest.mark.parametrize("fault", ["hangs", "raises", "returns false"])
async def test_a_faulty_gate_denies_that_one_call(make_raven, fault):
    async def check_tool_call(call):
        if call.arguments["text"] == "good":
            return None
        if fault == "hangs":
            await asyncio.Event().wait()
        return 1 / 0 if fault == "raises" else False

    async with make_raven(None, hooks(check_tool_call, tools=[echo]), settings=QUICK) as raven:
        assert "Denied: the guard 'mine' failed" in await raven.call_tool("echo", text="bad")
        assert await raven.call_tool("echo", text="good") == "good"


async def test_one_async_hook_serves_two_calls_at_once(make_raven):
    both = asyncio.Barrier(2)

    async def check_tool_call(call):
        await both.wait()
        return Deny(call.arguments["text"])

    model = ScriptedModel([call("echo", text="a"), call("echo", text="b")], say("done"))
    async with make_raven(model, hooks(check_tool_call, tools=[echo])) as raven:
        await raven.run("x")
    assert results(model.requests[1]) == ["Denied: a", "Denied: b"]


async def test_a_sync_hook_does_not_stall_other_turns(make_raven):
    release = threading.Event()

    def before_user_inbound(text):
        if text == "slow":
            release.wait()

    async with make_raven(ScriptedModel(say("1"), say("2")), hooks(before_user_inbound)) as raven:
        slow = raven.submit(raven.request("slow"))
        assert (await raven.run("quick")).text == "1"
        release.set()
        assert (await slow).text == "2"


async def test_a_watcher_sees_a_turn_in_order(make_raven):
    seen = []

    def on_event(event):
        seen.append(event.type)

    model = ScriptedModel(call("echo", text="a"), say("done"))
    async with make_raven(model, hooks(on_event), toolbox(echo)) as raven:
        await raven.run("x")
    step = ["model_started", "model_answered", "model_finished", "model_called", "message_added"]
    tool = ["tool_started", "tool_returned", "tool_finished", "message_added"]
    assert seen == [
        *["turn_started", "message_added", *step, *tool],
        *["model_started", "text_delta", *step[1:], "turn_ended"],
    ]


async def test_a_watcher_can_name_its_events(make_raven, notices):
    seen = []

    def on_event(event):
        seen.append(event.type)

    watchers = plugin("a", on_event, watches=[TurnEnded]), plugin("b", watches=["turn_ended"])
    async with make_raven(ScriptedModel(say("done")), *watchers) as raven:
        await raven.run("x")
    assert seen == ["turn_ended"]
    assert "Plugin b: failed to start: `watches` must list classes" in notices()


async def test_a_broken_watcher_is_reported_once_a_turn(make_raven, notices):
    def on_event():
        raise OSError("broken")

    async with make_raven(ScriptedModel(say("hi")), hooks(on_event)) as raven:
        assert (await raven.run("x")).text == "hi"
    assert notices().count("on_event was skipped") == 1


async def test_slash_commands_reach_no_model_and_a_path_is_no_command(make_raven):
    def register_slash_commands():
        return [
            SlashCommand("shout", "repeat loudly", lambda argument, turn: argument.upper(), True)
        ]

    async with make_raven(
        ScriptedModel(*[say("a file")] * 2), hooks(register_slash_commands)
    ) as raven:
        assert (await raven.run("/shout a b")).text == "A B"
        assert "/shout: repeat loudly" in (await raven.run("/help")).text
        assert (await raven.run("/etc/hosts is what?")).text == "a file"
        assert (await raven.run("/help me find it")).text == "a file"


async def test_a_reply_that_its_censor_could_not_see_is_withheld(make_raven):
    def after_send(text):
        raise OSError("broken")

    censor = plugin("censor", after_send, holds_stream=True)
    async with make_raven(ScriptedModel(say("a secret")), censor) as raven:
        reply = await raven.run("x")
    assert (reply.status, reply.text, "withheld" in reply.error) == ("failed", "", True)


async def test_a_message_that_a_hook_appends_does_not_displace_the_request(make_raven):
    def before_model_call(request):
        return replace(request, messages=(*request.messages, Message("user", "Reminder")))

    model = ScriptedModel(*(call("echo", text=f"{n} " * 200) for n in range(40)), say("done"))
    plugin = hooks(before_model_call, tools=[echo])
    async with make_raven(model, plugin, settings={"context_window": 6000}) as raven:
        await raven.run("the request")
    assert len(model.requests[-1].messages) < 40
    for request in model.requests:
        assert ("the request" in transcript(request), request.messages[-1].text) == (
            True,
            "Reminder",
        )
