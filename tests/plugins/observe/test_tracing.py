"""What is recorded of a turn, and what that costs in room."""

import os
from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raven_kernel import APPROVER, Decision, Message, ModelError, tool
from raven_kernel.testing import ScriptedModel, call, say
from raven_tracing import Folder, HookSpan
from raven_tracing.segment import Segment
from support.plugins import Person, hooks, toolbox


@tool(read_only=True)
async def echo(text: str) -> str:
    """Say it back."""
    return text


@tool(ask=True)
async def launch() -> str:
    """Launch."""
    return "launched"


@pytest.fixture
def run(make_raven):
    async def run(*steps, plugins=(), text="Go.", **options):
        model = ScriptedModel(*steps)
        async with make_raven(model, toolbox(echo, launch), *plugins, **options) as raven:
            return await raven.run(text, session="s")

    return run


def size(folder):
    return sum(file.stat().st_size for file in folder.rglob("*.jsonl"))


async def test_a_turn_has_spans_for_its_model_calls_tools_and_hooks(run, home):
    def before_iteration(turn):
        return Decision(note="Careful.") if turn.iteration == 1 else 1 / 0

    reply = await run(
        ModelError("server", "oops"),
        call("launch"),
        say("Done."),
        plugins=[hooks(before_iteration)],
        services={APPROVER: Person(True)},
    )
    trace = Folder(home).find(reply.trace[:6])
    (first, second), [launched] = trace.steps, trace.calls
    assert [(each.kind, each.message) for each in first.failures] == [("server", "oops")]
    assert [each.text for each in trace.payloads.messages(second.input)] == [
        "Go.",
        "",
        "",
        "launched",
    ]
    assert (launched.name, launched.status, launched.approval.granted) == ("launch", "ok", True)
    mine = [(each.decided, each.error) for each in trace.of(HookSpan) if each.plugin == "mine"]
    assert mine == [("note", ""), ("", "ZeroDivisionError: division by zero")]
    assert first.at <= launched.at <= second.at <= trace.end.at
    assert trace.payloads.text(trace.end.text) == "Done."
    assert trace.refs() <= trace.payloads.data.keys()
    assert trace.file.stat().st_mode & 0o077 == 0


async def test_a_turn_knows_its_children(make_raven, home):
    async with make_raven(ScriptedModel(say("a"), say("b"))) as raven:
        parent = await raven.run("x")
        child = await raven.run("y", parent=parent.trace)
    folder = Folder(home)
    assert [each.id for each in folder.children(folder.find(parent.trace))] == [child.trace]


@pytest.mark.parametrize("turns", [1, 50])
async def test_1000_steps_take_under_three_times_their_session(run, home, turns):
    for turn in range(turns):
        steps = (call("echo", text=f"{turn}.{n}") for n in range(1000 // turns - 1))
        reply = await run(*steps, say("Done."), settings={"limits.iterations": 1000})
        assert reply.status == "answered"
    assert size(home / "logs") < 3 * size(home / "sessions")


async def test_files_rotate_by_day_and_size_and_each_stands_alone(run, home, clock):
    settings = {"plugins.tracing.file_megabytes": 0.001}
    for n in range(30):
        await run(say(f"{n} " * 2000), settings=settings)
    files = Folder(home).files()
    assert 2 < len(files) < 15
    clock.time += timedelta(days=1)
    reply = await run(say("Tomorrow."))
    for file in files:
        file.unlink()
    trace = Folder(home).find(reply.trace)
    assert len(trace.payloads.messages(trace.steps[0].input)) == 61


async def test_a_damaged_line_hides_nothing_else(run, home):
    first = await run(call("echo", text="a"), say("One."))
    [file] = Folder(home).files()
    lines = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(b"".join([*lines[:5], b"\xff\x00{\n[1]\n", *lines[5:], lines[-2][:30]]))
    second = await run(say("Two."))
    folder = Folder(home)
    found = [(each.id, each.end.status) for each in folder.session("s")]
    assert found == [(first.trace, "answered"), (second.trace, "answered")]
    assert folder.damaged == {file: 3}


async def test_a_full_disk_costs_only_the_trace(run, home, notices, monkeypatch):
    await run(say("One."))
    [file] = Folder(home).files()
    write = os.write

    def full(descriptor, content):
        if not os.path.samestat(os.fstat(descriptor), file.stat()):
            return write(descriptor, content)
        write(descriptor, content[:20])
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", full)
        assert (await run(call("echo", text="a"), say("Two."))).text == "Two."
    assert notices().count("not traced: No space left on device") == 1
    trace = Folder(home).find((await run(say("Three."))).trace)
    assert trace.refs() <= trace.payloads.data.keys()


async def test_no_secret_reaches_a_trace_or_the_log(run, home, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", secret := 'hush"hush-hush-1')

    def after_send():
        raise ValueError(secret)

    def after_tool_call(result):
        return replace(result, text=f"{result.text}!")

    failing = hooks(after_send, after_tool_call)
    reply = await run(call("echo", text=secret), say("Done."), text=secret, plugins=[failing])
    assert not any(b"hush" in each.read_bytes() for each in (home / "logs").rglob("*.*"))
    assert Folder(home).find(reply.trace).calls[0].arguments == {"text": "[secret:SOME_TOKEN]"}


async def test_a_dry_run_leaves_no_trace_and_a_deleted_session_takes_its_own(make_raven, home):
    async with make_raven(ScriptedModel(say("a"), say("b"))) as raven:
        await raven.run("x", ephemeral=True)
        await raven.run("x", session="s")
        assert len(Folder(home).files()) == 1
        await raven.delete_session("s")
    assert Folder(home).files() == []


@given(st.lists(st.tuples(st.booleans(), st.lists(st.sampled_from("abc"), max_size=6)), max_size=8))
def test_any_lists_of_messages_are_read_back(tmp_path_factory, lists):
    path = tmp_path_factory.mktemp("lists") / "file"
    segment, written = Segment(path, str), []
    for restart, texts in lists:
        segment = Segment(path, str) if restart else segment
        messages = tuple(Message("user", text) for text in texts)
        written.append((segment.messages(messages), messages))
        with path.open("ab") as file:
            segment.flush(file)
    start = {"span": "turn", "trace": "t", "start": "2030-01-01T00:00:00Z", "origin": "user"}
    segment.add(start | {"session": "s", "request": "a", "setup": "b"})
    with path.open("ab") as file:
        segment.flush(file)
    [trace] = Folder(path.parent).read(path)
    assert [(ref, trace.payloads.messages(ref)) for ref, _ in written] == written
