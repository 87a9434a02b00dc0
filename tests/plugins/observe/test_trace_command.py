"""`raven trace list` and `raven trace show`."""

import asyncio
import json
import os
from dataclasses import replace
from datetime import timedelta

import pytest
from click.testing import CliRunner
from rich.cells import cell_len

from raven_kernel import APPROVER, Busy, Decision, ModelError, Turn, Usage, tool
from raven_kernel.testing import ScriptedModel, call, say
from raven_tracing import Folder
from raven_tracing.command import trace as command
from support.endpoint import says
from support.plugins import Person, hooks, toolbox


class Billed(ScriptedModel):
    name = "openai"

    async def complete(self, request, emit):
        return replace(await super().complete(request, emit), usage=Usage(1000, 100))

    def default_model(self):
        return "openai/gpt-4o"


@tool(ask=True)
async def delegate(text: str, turn: Turn) -> str:
    """Hand it on."""
    raven = turn.raven
    raven.submit(raven.request("And this.", session=turn.request.session, busy=Busy.INJECT))
    raven.clock.time += timedelta(milliseconds=1)
    return (await raven.run(text, parent=turn.request.id)).text


def trace(*arguments, columns=140):
    return CliRunner().invoke(command, arguments, env={"COLUMNS": str(columns)})


def data(*arguments):
    return json.loads(trace(*arguments, "--json").stdout)


@pytest.fixture
def run(make_raven, clock):
    async def run(text, *steps, session="s"):
        clock.time += timedelta(seconds=1)
        async with make_raven(Billed(*steps or [say("Done.")])) as raven:
            return await raven.run(text, session=session)

    return run


@pytest.fixture
async def eventful(make_raven):
    def before_iteration(turn):
        if not turn.request.parent:
            return Decision(note="Careful.") if turn.iteration == 1 else 1 / 0
        return None

    steps = ModelError("server", "oops\x1b[2J"), call("delegate", text="子任务\x07" * 30)
    model = Billed(*steps, say("Small."), say("Done."))
    plugins = toolbox(delegate), hooks(before_iteration)
    async with make_raven(model, *plugins, services={APPROVER: Person(True)}) as raven:
        return await raven.run("Do \x1b]0;it\x07\nnow.", session="s")


async def test_the_waterfall_tells_all_that_happened(eventful):
    shown = trace("show", "last").stdout
    for part in [
        "server: oops\\x1b[2J",
        "for approval: granted",
        "hook mine.before_iteration",
        "decided: note",
        "failed: ZeroDivisionError",
        "joined: And this.",
        "2,000→200",
        "$0.0070",
        "1st word",
        "█",
    ]:
        assert part in shown
    spans = [each for each in data("show", eventful.trace[:5])["spans"] if each["span"] != "hook"]
    child = [(each["span"], each["depth"]) for each in spans if each["trace"] != eventful.trace]
    assert child == [("turn", 1), ("model", 2), ("end", 2)]


@pytest.mark.parametrize("columns", [30, 60, 80, 200])
async def test_it_fits_the_terminal_and_prints_no_control_code(eventful, columns):
    shown = trace("show", "last", columns=columns).stdout
    assert max(map(cell_len, shown.splitlines())) <= columns
    everything = shown + trace("list").stdout + trace("show", "--span", "1").stdout
    assert not {"\x1b", "\x07"} & set(everything)


async def test_last_is_the_parent_even_if_its_child_wrote_later(eventful, home):
    [parent] = (folder := Folder(home)).session("s")
    os.utime(parent.file, (1, 1))
    assert folder.find("last").id == eventful.trace


async def test_a_span_is_shown_whole(eventful):
    numbers = {e["span"]: e["number"] for e in data("show")["spans"] if e["depth"] == 1}
    model, called = (data("show", "--span", str(numbers[kind])) for kind in ("model", "tool"))
    assert model["output"]["text"] == "Done."
    assert "And this." in [each["text"] for each in model["input"]]
    assert model["prompt"]["system"] and model["prompt"]["tools"][0]["name"]
    assert (called["arguments"]["text"], called["result"]["text"]) == ("子任务\x07" * 30, "Small.")
    assert "has spans 1 to" in str(trace("show", "--span", "0").exception)


async def test_the_list_is_newest_first_across_sessions_and_can_be_narrowed(run):
    await run("one", session="a")
    await run("two", ModelError("auth", "no"), session="b")
    await run("three", session="a")

    def texts(*options):
        return [each["text"] for each in data("list", *options)]

    assert texts() == ["three", "two", "one"]
    assert texts("-n", "2") == ["three", "two"]
    assert texts("--session", "a") == ["three", "one"]
    assert texts("--failed") == ["two"]
    row = trace("list").stdout.splitlines()[1].split()
    assert row[3:6] + row[-3:] == ["a", "answered", "1", "1,000→100", "$0.0035", "three"]


async def test_the_list_reads_no_more_files_than_it_shows(run, home, clock):
    for name in "abc":
        await run(name, session=name)
        os.utime(Folder(home).files(name)[0], (clock.time.timestamp(),) * 2)
    with Folder(home).files("a")[0].open("ab") as file:
        file.write(b"damage\n")
    os.utime(file.name, (clock.time.timestamp() - 2,) * 2)
    assert trace("list", "-n", "2").stderr == ""
    assert "damaged" in trace("list", "-n", "3").stderr


async def test_a_turn_that_has_not_ended_is_shown_so_far(make_raven):
    asked = asyncio.Event()

    async def never(request):
        asked.set()
        await asyncio.Event().wait()

    async with make_raven(ScriptedModel(call("nothing"), never)) as raven:
        raven.submit(raven.request("Go."))
        await asked.wait()
        assert [(each["status"], each["steps"]) for each in data("list")] == [("unfinished", 1)]
        shown = trace("show").stdout
    assert "It has not ended" in shown and "[error] nothing" in shown


async def test_damage_and_a_newer_file_are_told_and_hide_nothing_else(run, home):
    reply = await run("Lost words.")
    [file] = Folder(home).files()
    content = file.read_bytes()
    newer = content.replace(b'"trace_format":1', b'"trace_format":99')
    file.with_name("new.1.jsonl").write_bytes(newer.replace(reply.trace.encode(), b"future"))
    file.write_bytes(content.replace(b'"Lost words."', b'"Lost\xff'))
    for arguments in ["list"], ["show"], ["show", reply.trace]:
        result = trace(*arguments)
        assert reply.trace in result.stdout and "answered" in result.stdout
        assert "damaged lines left out: 2" in result.stderr
    assert "written by a newer Raven" in trace("list").stderr
    assert "written by a newer Raven" in str(trace("show", "future").exception)
    assert data("show", "--span", "1")["request"].keys() == {"missing"}


def test_the_program_shows_a_run_and_says_when_there_is_none(cli, endpoint):
    assert cli("trace", "list").stdout == "No traces were found.\n"
    assert cli("trace", "show", "last").returncode == 2
    endpoint.always = says("Done.")
    name = json.loads(cli("run", "--json", "Go.").stdout)["trace"]
    shown = json.loads(cli("trace", "show", name, "--json").stdout)
    assert (shown["trace"], shown["status"], shown["cost"]) == (name, "answered", None)
