import asyncio
import json
import re
import stat
import threading
from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from raven_kernel import (
    APPROVER,
    Ask,
    Deny,
    Image,
    RavenError,
    Rights,
    Tool,
    ToolError,
    ToolResult,
    Turn,
    tool,
)
from raven_kernel.testing import ScriptedModel, call, say
from support.plugins import Person, hooks, plugin, results, toolbox


class Colour(Enum):
    RED = "red"


class Point(BaseModel):
    x: int


class Settings(BaseModel):
    brush: str = "wide"


@tool
def paint(
    turn: Turn,
    settings: Settings,
    at: Point,
    colour: Colour = Colour.RED,
    title: Annotated[str, Field(description="a name")] = "none",
    json: bool | None = None,
) -> dict:
    """Paint a point."""
    return {"x": at.x, "colour": colour.name, "in": turn.workspace.name, "with": settings.brush}


@tool
async def change(count: int = 0) -> str:
    """Change something."""
    return "changed"


@tool(read_only=True)
async def look() -> str:
    """Look."""
    return "seen"


@tool(ask=True)
async def launch() -> str:
    """Launch."""
    return "launched"


def numbered(number, **options):
    @tool(name=f"tool_{number:03}", **options)
    async def each(city: str) -> str:
        return f"{number} in {city}"

    each.function.__doc__ = f"Give the forecast of kind{number} for a city."
    return each


async def test_a_typed_function_gives_a_lean_schema_and_gets_typed_values(make_raven):
    model = ScriptedModel(call("paint", at={"x": "3"}, json=None), say("{result}"))
    async with make_raven(model, plugin(tools=[paint], Settings=Settings)) as raven:
        reply = await raven.run("x")
    assert json.loads(reply.text) == {"x": 3, "colour": "RED", "in": "work", "with": "wide"}
    parameters = next(each for each in model.requests[0].tools if each.name == "paint").parameters
    assert parameters["required"] == ["at"]
    assert list(parameters["properties"]) == ["at", "colour", "title", "json"]
    assert parameters["properties"]["json"] == {"type": "boolean"}
    assert parameters["properties"]["title"]["description"] == "a name"


async def nothing(arguments, turn): ...


def untyped(text):
    """Has no types."""


def undocumented(text: str): ...


def starred(*texts: str):
    """Takes any number."""


def unresolved(where: "Elsewhere"):  # noqa: F821
    """Names a type that only a checker sees."""


def unwritable(event: threading.Event):
    """Takes what JSON cannot hold."""


async def yielding():
    """Never returns."""
    yield "a"


@pytest.mark.parametrize(
    ("offered", "expected"),
    [
        (tool(untyped), "text of untyped needs a type"),
        (tool(undocumented), "needs a docstring"),
        (tool(starred), "only named parameters"),
        (tool(unresolved), "unresolved has the type Elsewhere, which is not known"),
        (tool(unwritable), "unwritable has a parameter that a model cannot write as JSON"),
        (tool(yielding), "yielding must return its result"),
        (tool(name="a b")(look.function), "must be 1 to 64 of"),
        (tool(name="exec")(look.function), "already a tool called exec"),
        (tool(name="tool_call")(look.function), "already a tool called"),
        (Tool("raw", "Raw.", {"type": "array"}, nothing), 'of type "object"'),
    ],
)
async def test_a_tool_is_checked_at_registration(make_raven, offered, expected):
    async with make_raven(None, toolbox(offered)) as raven:
        assert expected in raven.plugins["toolbox"].error
        assert raven.plugins["shell"].state == "on"


async def test_bad_arguments_reach_no_gate_and_good_ones_reach_it_as_the_tool_reads_them(
    make_raven,
):
    judged = []

    def check_tool_call(call):
        judged.append(dict(call.arguments))
        call.arguments["count"] = "tampered"

    async with make_raven(None, hooks(check_tool_call, tools=[change])) as raven:
        assert "count: Input should be a valid integer" in await raven.call_tool(
            "change", count="x"
        )
        assert "Did you mean 'count'?" in await raven.call_tool("change", cuont=1)
        assert await raven.call_tool("change", count="5") == "changed"
        await raven.call_tool("change")
    assert judged == [{"count": 5}, {"count": 0}]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("plan", ["seen", "plan mode", "plan mode"]),
        ("ask", ["seen", "nobody is there", "nobody is there"]),
        ("auto", ["seen", "changed", "nobody is there"]),
        ("smart", ["seen", "changed", "nobody is there"]),
        ("full", ["seen", "changed", "launched"]),
    ],
)
async def test_each_mode_with_nobody_to_ask(make_raven, mode, expected):
    async with make_raven(None, toolbox(look, change, launch), settings={"mode": mode}) as raven:
        for name, text in zip(["look", "change", "launch"], expected, strict=True):
            assert text in await raven.call_tool(name)


@pytest.mark.parametrize("mode", ["auto", "full"])
async def test_the_strictest_verdict_wins_in_every_mode(make_raven, mode):
    def gate(name, verdict):
        def check_tool_call():
            return verdict

        return plugin(name, check_tool_call)

    person = Person(True)
    gates = gate("a", Ask("sure?")), gate("b", None), gate("c", Deny("never"))
    options = {"services": {APPROVER: person}, "settings": {"mode": mode}}
    async with make_raven(None, toolbox(look), *gates, **options) as raven:
        assert (await raven.call_tool("look"), person.asked) == ("Denied: never", [])


async def test_a_persons_no_reaches_the_model_with_its_reason(make_raven):
    model = ScriptedModel(call("launch"), say("{result}"))
    services = {APPROVER: Person(False, "Not today.")}
    async with make_raven(model, toolbox(launch), services=services) as raven:
        reply = await raven.run("x")
    assert (reply.text, reply.status) == ("Denied: the user said no. Not today.", "answered")


async def test_waiting_for_a_person_counts_against_no_limit(make_raven):
    class Slow(Person):
        async def approve(self, *question):
            await asyncio.sleep(0.8)
            return await super().approve(*question)

    settings = {"limits.tool_seconds": 0.3, "limits.hook_seconds": 0.6}
    async with make_raven(
        None, toolbox(launch), services={APPROVER: Slow(True)}, settings=settings
    ) as raven:
        assert await raven.call_tool("launch") == "launched"


async def test_a_turn_has_only_the_tools_that_its_rights_name(make_raven):
    model = ScriptedModel(call("change"), say("{result}"))
    async with make_raven(model, toolbox(look, change)) as raven:
        assert "no tool 'change'" in (await raven.run("x", rights=Rights(tools=("look",)))).text
    assert [each.name for each in model.requests[0].tools] == ["look"]


async def test_a_stuck_tool_times_out(make_raven):
    release = threading.Event()

    @tool(seconds=0.05)
    def stuck() -> None:
        """Hang."""
        release.wait()

    async with make_raven(None, toolbox(stuck)) as raven:
        assert await raven.call_tool("stuck") == "Error: stuck timed out after 0.05 s."
    release.set()


async def test_a_hook_that_prepares_for_a_call_uses_none_of_its_time(make_raven):
    async def run_tool():
        await asyncio.sleep(0.3)

    brief = tool(name="brief", seconds=0.2)(look.function)
    async with make_raven(None, hooks(run_tool, tools=[brief])) as raven:
        assert await raven.call_tool("brief") == "seen"


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (ToolError("no such city"), "Error: no such city"),
        (TimeoutError("of its own"), "Error: TimeoutError: of its own"),
        (SystemExit(2), "Error: it called exit(2)"),
        (asyncio.CancelledError(), "Error: something that it waited for was cancelled"),
    ],
)
async def test_whatever_a_tool_raises_is_only_its_result(make_raven, error, expected):
    @tool
    async def fail() -> None:
        """Fail."""
        raise error

    async with make_raven(None, toolbox(fail)) as raven:
        assert await raven.call_tool("fail") == expected


@pytest.mark.parametrize(
    "make",
    [
        lambda: ToolResult(None),
        lambda: ToolResult("x", status="failed"),
        lambda: ToolResult("x", images=[b"raw"]),
        lambda: Image("image/png", b"raw"),
    ],
)
async def test_a_malformed_result_is_only_that_calls_error(make_raven, make):
    @tool(read_only=True)
    def slip() -> object:
        """Slip."""
        return make()

    model = ScriptedModel([call("slip"), call("look")], say("done"))
    async with make_raven(model, toolbox(slip, look)) as raven:
        assert (await raven.run("x")).text == "done"
    assert [text[:16] for text in results(model.requests[1])] == ["Error: TypeError", "seen"]


async def test_long_output_is_bounded_and_kept_whole_in_a_private_file(make_raven):
    text = "".join(f"line {number}\n" for number in range(100_000))

    @tool
    async def flood() -> str:
        """Say a lot."""
        return text

    async with make_raven(None, toolbox(flood)) as raven:
        result = await raven.call_tool("flood")
    assert len(result) < 30_500
    assert result.startswith("line 0\n")
    assert f"{len(text) - 30_000} characters left out" in result
    file = Path(re.search(r"is in (.*)]$", result)[1])
    assert file.read_text() == text
    assert [stat.S_IMODE(each.stat().st_mode) for each in (file, file.parent)] == [0o600, 0o700]


async def test_many_tools_hardly_grow_the_prompt_and_are_reached_on_demand(make_raven, events):
    judged = []

    def check_tool_call(call):
        judged.append(call.name)

    model = ScriptedModel(
        call("tool_search", query="kind150"),
        call("tool_call", name="tool_150", arguments={"city": "Oslo"}),
        call("tool_call", name="tool_151", arguments='{"city": "Rome"}'),
        call("tool_152", city="Bern"),
        say("done"),
    )
    many = [numbered(number) for number in range(500)]
    async with make_raven(model, hooks(check_tool_call, tools=many), only=["search"]) as raven:
        await raven.run("x")
    first, last = model.requests[0], model.requests[-1]
    assert first.tools == last.tools
    assert sum(len(each.schema) for each in first.tools) < 7500
    assert {"tool_000", "tool_search", "tool_call"} <= {each.name for each in first.tools}
    found, *ran = results(last)
    assert json.loads(found.splitlines()[0])["parameters"]["required"] == ["city"]
    assert ran == ["150 in Oslo", "151 in Rome", "152 in Bern"]
    inner = ["tool_search", "tool_150", "tool_151", "tool_152"]
    assert judged == [event.call.name for event in events if event.type == "tool_started"] == inner


async def test_a_dormant_tool_runs_but_is_announced_only_once_woken(make_raven):
    model = ScriptedModel(say("one"), say("two"))
    async with make_raven(model, toolbox(numbered(1, load="dormant")), only=[]) as raven:
        assert await raven.call_tool("tool_001", city="Oslo") == "1 in Oslo"
        await raven.run("x")
        raven.tools.wake("tool_001")
        await raven.run("x")
    asleep, awake = (request.tools for request in model.requests)
    assert not asleep and awake[0].description.endswith("They are: tool_001")


async def test_the_indirect_way_grants_no_more_rights(make_raven):
    hidden = toolbox(numbered(1, load="on_demand"))
    async with make_raven(None, hidden, settings={"mode": "plan"}) as raven:
        inner = {"name": "tool_001", "arguments": {"city": "Oslo"}}
        assert "plan mode" in await raven.call_tool("tool_call", **inner)
        nested = await raven.call_tool("tool_call", name="tool_call", arguments=inner)
        assert "cannot run itself" in nested


def test_a_name_without_its_keyword_is_refused():
    with pytest.raises(RavenError, match=r"@tool\(name="):
        tool("search")


async def test_what_is_supplied_may_be_optional(make_raven, write):
    source = '''
        from __future__ import annotations
        from typing import Annotated, Optional
        from pydantic import BaseModel
        from raven_kernel import Progress, Turn, tool

        class Settings(BaseModel):
            brush: str = "wide"

        @tool
        def dab(
            settings: Settings | None = None,
            turn: Optional[Turn] = None,
            progress: Annotated[Progress | None, "for the screen"] = None,
        ) -> str:
            """Dab."""
            return f"{settings.brush} {type(turn).__name__} {type(progress).__name__}"
    '''
    write("plugins/dabber.py", source)
    async with make_raven(None) as raven:
        assert await raven.call_tool("dab") == "wide Turn Progress"
        assert "settings: unknown" in await raven.call_tool("dab", settings={"brush": "thin"})


async def test_a_large_family_of_tools_does_not_push_others_off_the_menu(make_raven):
    names = [*(f"big_one_{number}" for number in range(500)), "small_one_only"]
    many = (tool(name=name, load="on_demand")(lambda: None) for name in names)
    tools = [replace(each.build(), description="Unused.") for each in many]
    async with make_raven(model := ScriptedModel(say("ok")), toolbox(*tools)) as raven:
        await raven.run("x")
    [menu] = (each.description for each in model.requests[0].tools if each.name == "tool_search")
    assert "small_one_only" in menu and menu.endswith(" more") and len(menu) < 1400
