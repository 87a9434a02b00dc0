"""The `raven` fixture, and what a tool may take and give."""

import asyncio
import threading
from enum import Enum

import pytest
from pydantic import BaseModel, SecretStr

from raven_kernel import (
    Ask,
    File,
    Image,
    Progress,
    SlashCommand,
    ToolProgress,
    Turn,
    tool,
)
from raven_kernel.testing import call, say
from support.plugins import hooks, plugin, toolbox


def test_a_turn_runs_on_the_scripted_model_and_reaches_the_fake_channel(raven, home):
    raven.use("files")
    (raven.workspace / "plan.txt").write_text("ship on Friday")
    reply = raven.run("Plan?", call("read_file", path="plan.txt"), say("Plan: {result}"))
    assert [reply.text] == raven.channel.texts == ["Plan: ship on Friday"]
    assert "tool_finished" in [event.type for _, event in raven.channel.shown]
    assert "exec" not in [each.name for each in raven.model.requests[0].tools]


def test_a_restart_keeps_the_home(raven):
    raven.run("One.", say("1"))
    raven.restart()
    raven.run("Two.", say("2"))
    assert [each.text for each in raven.model.requests[-1].messages] == ["One.", "1", "Two."]


def test_a_plugins_fault_fails_the_test_unless_it_is_expected(raven):
    def after_send(text):
        raise ValueError("oops")

    with pytest.raises(AssertionError, match="after_send was skipped: ValueError: oops"):
        raven.use(hooks(after_send)).run("Hi.", say("Hello."))
    raven.strict = False
    assert raven.run("Hi.", say("Hello.")).text == "Hello."
    raven.strict = True
    with pytest.raises(AssertionError, match="needs the plugin absent"):
        raven.use(plugin("needy", requires=["absent"])).run("Hi.")


@pytest.mark.parametrize(
    ("approves", "result"), [(None, "nobody is there"), (False, "said no"), (True, "done")]
)
def test_the_person_answers_as_the_test_says(raven, approves, result):
    @tool(ask=True)
    def launch() -> str:
        """Launch."""
        return "done"

    raven.use(toolbox(launch)).approves = approves
    assert result in raven.call_tool("launch")
    assert Ask("launch asks first.", "tool") in raven.asked


def test_the_clock_wakes_each_sleeper_at_its_own_time(raven):
    ticks = []

    async def tick(clock, minutes):
        while True:
            await clock.sleep(minutes * 60)
            ticks.append((minutes, clock.now().minute))

    async def register_services(raven):
        tasks = [asyncio.create_task(tick(raven.clock, minutes)) for minutes in (10, 25)]
        yield
        for task in tasks:
            task.cancel()

    raven.use(hooks(register_services)).advance(minutes=9)
    assert ticks == []
    raven.advance(minutes=21)
    assert ticks == [(10, 10), (10, 20), (25, 25), (10, 30)]
    raven.advance(days=30)
    assert len(ticks) == 4 + 30 * 144 + 1728


def test_a_modules_own_tools_need_no_hook(raven, write):
    source = '''
        from raven_kernel import tool
        from raven_todo import todo

        @tool
        def double(number: int) -> int:
            """Double it."""
            return 2 * number

        twice = double
    '''
    raven.use("todo").use(write("mine.py", source))
    assert raven.call_tool("double", number=4) == "8"
    assert raven.app.tools.owners == {"double": "mine", "todo": "todo"}


def test_a_tool_takes_defaults_enums_and_models(raven):
    class Size(Enum):
        SMALL, LARGE = "small", "large"

    class Address(BaseModel):
        street: str
        floor: int = 0

    @tool
    async def order(to: Address, turn: Turn, size: Size = Size.SMALL) -> dict:
        """Order."""
        return {"size": size.name, "floor": to.floor, "session": turn.request.session}

    raven.use(toolbox(order))
    reply = raven.run("Go.", call("order", to={"street": "a"}), say("{result}"))
    assert reply.text == '{"size":"SMALL","floor":0,"session":"test"}'
    assert "size: Input should be" in raven.call_tool("order", to={"street": "a"}, size="huge")


def test_files_leave_with_the_reply_and_images_go_to_the_model(raven):
    @tool
    def chart(turn: Turn, name: str) -> list:
        """Draw."""
        (turn.workspace / "chart.csv").write_text("1,2")
        return ["Drawn.", Image.from_bytes(b"png"), File(name)]

    raven.use(toolbox(chart))
    steps = [call("chart", name=name) for name in ("absent", "chart.csv", "chart.csv")]
    reply = raven.run("Draw.", *steps, say("{result}"))
    path = raven.workspace / "chart.csv"
    assert reply.files == raven.channel.sent[0][1].files == (File(path),)
    assert reply.text == f"Drawn.\n[The user gets the file {path}]"
    assert [each.status for each in reply.tool_calls] == ["error", "ok", "ok"]
    assert raven.model.requests[-1].messages[-1].images == (Image("image/png", "cG5n"),)


def test_progress_is_seen_while_the_tool_runs_and_never_after(raven):
    seen, kept = threading.Event(), []

    @tool
    def slow(progress: Progress) -> bool:
        """Work."""
        kept.append(progress)
        progress("half", 0.5)
        return seen.wait(20)

    @tool
    async def chatty(progress: Progress) -> None:
        """Work."""
        kept[0]("too late")
        for number in range(100_000):
            progress(str(number))

    async def on_event(event):
        if isinstance(event, ToolProgress):
            seen.set()

    raven.use(hooks(on_event, tools=[slow, chatty]))
    assert raven.run("Go.", step := call("slow"), say("{result}")).text == "true"
    assert ToolProgress(step.calls[0].id, "half", 0.5) in raven.events
    raven.events.clear()
    raven.call_tool("chatty")
    _, *reports, last = raven.events
    assert [each.text for each in reports] == [str(n) for n in range(99_900, 100_000)]
    assert last.type == "tool_finished"


def test_a_command_that_expands_is_an_ordinary_message(raven):
    def register_slash_commands():
        return [SlashCommand("ask", "asks", lambda text, turn: f"/help {text}?", True, True)]

    raven.use(hooks(register_slash_commands)).run("/ask why", say("Because."))
    assert raven.model.requests[0].messages[0].text == "/help why?"
    assert raven.channel.texts == ["Because."]


def test_a_single_tool_is_a_plugin_and_a_text_is_a_step(raven):
    @tool
    def two() -> int:
        """Give two."""
        return 2

    assert raven.use(two).run("Go.", call("two"), "It is {result}.").text == "It is 2."


def test_a_script_that_is_too_short_fails_the_test(raven):
    with pytest.raises(AssertionError, match="End the script with say"):
        raven.run("Go.", call("anything"))


def test_a_secret_setting_may_be_given_as_one(raven):
    class Settings(BaseModel):
        login: SecretStr

    raven.use(plugin("vault", Settings=Settings), login=SecretStr("hush"))
    assert raven.app.plugins["vault"].settings.login.get_secret_value() == "hush"
