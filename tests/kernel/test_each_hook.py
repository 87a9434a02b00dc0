"""One test for each hook. What stands before its `raven.use` is the example in docs/hooks.md."""

import os
from dataclasses import replace

import pytest

from raven_gateway import Gateway
from raven_kernel import (
    APPROVER,
    Actor,
    Ask,
    Caching,
    Decision,
    Deny,
    Finding,
    Message,
    Model,
    ModelResponse,
    Provider,
    Reply,
    Service,
    SlashCommand,
    ToolResult,
    hookimpl,
    tool,
)
from raven_kernel.testing import call, say
from support.examples import ROOT
from support.gateway import Platform
from support.hook_reference import hook_names, reference
from support.plugins import Answering, hooks, plugin, results, transcript


@pytest.mark.parametrize("name", hook_names())
def test_every_hook_has_a_test_here(name):
    assert f"test_{name}" in globals()


def test_the_reference_is_up_to_date():
    assert (ROOT / "docs/hooks.md").read_text("utf-8") == reference(), "Run `make docs`."


def test_register_services(raven):
    NOTES = Service[list[str]]("notes")
    provides = [NOTES]

    @hookimpl
    async def register_services():
        notes = ["opened"]
        yield {NOTES: notes}
        notes.append("closed")

    notes = raven.use(plugin("mine", register_services, provides=provides)).app.service(NOTES)
    raven.restart()
    assert notes == ["opened", "closed"]


def test_register_providers(raven):
    class Parrot(Provider):
        name = "parrot"

        async def complete(self, request, emit):
            return ModelResponse(Message("assistant", request.messages[-1].text))

    @hookimpl
    def register_providers():
        return [Parrot()]

    raven.use(hooks(register_providers)).settings["model"] = "parrot/any"
    assert raven.run("Hello.").text == "Hello."


def test_register_tools(raven):
    @tool(read_only=True)
    def cores() -> int | None:
        """Count this machine's processors."""
        return os.cpu_count()

    @hookimpl
    def register_tools():
        return [cores] if os.cpu_count() else []

    assert raven.use(hooks(register_tools)).call_tool("cores") == str(os.cpu_count())


def test_register_channels(raven, capsys):
    class Printer:
        async def send(self, chat, reply):
            print(f"To {chat}: {reply.text}")

    @hookimpl
    def register_channels():
        return {"printer": Printer()}

    raven.use(hooks(register_channels))
    raven.run("Hi.", say("Hello."), actor=Actor(channel="printer", chat="desk"))
    assert capsys.readouterr().out == "To desk: Hello.\n"


def test_register_slash_commands(raven):
    @hookimpl
    def register_slash_commands():
        return [SlashCommand("where", "show the workspace", lambda _, turn: str(turn.workspace))]

    assert raven.use(hooks(register_slash_commands)).run("/where").text == str(raven.workspace)


def test_dispatch_turn(raven):
    @hookimpl
    def dispatch_turn(request):
        if request.session == "closed":
            return Reply(text="This chat is closed.", session=request.session, trace=request.id)
        return None

    raven.use(hooks(dispatch_turn))
    assert raven.run("Hi.", session="closed").text == "This chat is closed."
    assert raven.run("Hi.", say("Hello.")).text == "Hello."


def test_run_turn(raven):
    @hookimpl
    def run_turn(turn):
        return turn.reply("pong") if turn.request.text == "ping" else None

    raven.use(hooks(run_turn)).run("ping")
    assert (raven.channel.texts, raven.model.requests) == (["pong"], [])


def test_call_model(raven):
    @hookimpl
    def call_model(request):
        if request.messages[-1].text == "Thanks.":
            return ModelResponse(Message("assistant", "You are welcome."))
        return None

    assert raven.use(hooks(call_model)).run("Thanks.").text == "You are welcome."


def test_run_tool(raven):
    @hookimpl
    def run_tool(call, tool):
        return None if tool.read_only else ToolResult(f"Rehearsal: {call.name} was not run.")

    raven.use(hooks(run_tool)).use("files")
    assert raven.call_tool("write_file", path="a", content="").startswith("Rehearsal")
    assert not (raven.workspace / "a").exists()


def test_add_instructions(raven):
    @hookimpl
    def add_instructions():
        return "Use metric units."

    raven.use(hooks(add_instructions)).run("Hi.", say("Hello."))
    assert raven.model.requests[0].system == "Use metric units."


def test_add_context(raven):
    @hookimpl
    def add_context(turn):
        return f"It is week {turn.raven.clock.now():%V}."

    raven.use(hooks(add_context)).run("Hi.", say("Hello."))
    assert raven.model.requests[0].messages[0].context == "It is week 01."


def test_before_user_inbound(raven):
    @hookimpl
    def before_user_inbound(text):
        return text.replace("tl;dr", "Summarise this in one line:")

    raven.use(hooks(before_user_inbound)).run("tl;dr a b", say("Hello."))
    assert transcript(raven.model.requests[0]) == "Summarise this in one line: a b"


def test_before_iteration(raven):
    @hookimpl
    def before_iteration(turn):
        return Decision(note="Wrap up now.") if turn.iteration == 3 else None

    raven.use(hooks(before_iteration)).run("Hi.", call("a"), call("b"), say("Hello."))
    assert ["Wrap up" in transcript(each) for each in raven.model.requests] == [False, False, True]


def test_before_execute_tools(raven):
    @hookimpl
    def before_execute_tools(calls):
        return Decision(rollback=True, note="One call at a time.") if len(calls) > 1 else None

    reply = raven.use(hooks(before_execute_tools)).run("Hi.", [call("a"), call("b")], say("So."))
    assert (reply.tool_calls, results(raven.model.requests[1])) == ((), [])
    assert "One call at a time." in transcript(raven.model.requests[1])


def test_after_iteration(raven):
    @hookimpl
    def after_iteration(message):
        return Decision(rollback=True, note="Finish it.") if "TODO" in message.text else None

    assert raven.use(hooks(after_iteration)).run("Hi.", say("TODO"), say("Done.")).text == "Done."


def test_terminal_answerless(raven):
    @hookimpl
    def terminal_answerless(reason):
        return f"Sorry. {reason}"

    reply = raven.use(hooks(terminal_answerless)).run("Hi.", say(""), say(""), say(""))
    assert (reply.status, reply.text[:16]) == ("answered", "Sorry. The model")


def test_after_send(raven):
    @hookimpl
    def after_send(text):
        return f"{text}\n-- Raven"

    assert raven.use(hooks(after_send)).run("Hi.", say("Hello.")).text == "Hello.\n-- Raven"


def test_before_model_call(raven):
    @hookimpl
    def before_model_call(request, turn):
        return replace(request, tools=()) if turn.request.actor.role == "guest" else None

    raven.use(hooks(before_model_call)).use("files")
    for role in ("guest", "owner"):
        raven.run("Hi.", say("Hello."), actor=Actor(role=role))
    assert [bool(each.tools) for each in raven.model.requests] == [False, True]


def test_after_tool_call(raven):
    @hookimpl
    def after_tool_call(result):
        return replace(result, text=result.text.replace("Project Heron", "[codename]"))

    raven.use(hooks(after_tool_call)).use("files")
    (raven.workspace / "plan").write_text("Ship Project Heron.")
    assert raven.call_tool("read_file", path="plan") == "Ship [codename]."


def test_check_tool_call(raven):
    @hookimpl
    def check_tool_call(call, tool, turn):
        if not tool.read_only and turn.raven.clock.now().weekday() == 4:
            return Ask(f"It is Friday, and {call.name} changes things.")
        return None

    raven.use(hooks(check_tool_call)).use("files")
    assert "Denied" not in raven.call_tool("write_file", path="a", content="")
    raven.advance(days=3)
    assert "It is Friday" in raven.call_tool("write_file", path="b", content="")


def test_choose_model(raven):
    @hookimpl
    def choose_model(turn):
        return [Model(model="scripted/large")] if "prove" in turn.request.text else None

    raven.use(hooks(choose_model)).run("prove it", say("Done."))
    raven.run("thanks", say("Welcome."))
    assert [each.model.name for each in raven.model.requests] == ["large", "default"]


def test_fit_history(raven):
    @hookimpl
    def fit_history(request, room, turn):
        if sum(message.tokens for message in request.messages) > room:
            current = [message for message in request.messages if message.turn == turn.request.id]
            return replace(request, messages=tuple(current))
        return None

    raven.use(hooks(fit_history)).settings["context_window"] = 2000
    for letter in "ab":
        raven.run(letter * 3000, say("Read."))
    assert [each.text for each in raven.model.requests[-1].messages] == ["b" * 3000]


def test_prepare_request(raven):
    @hookimpl
    def prepare_request(request):
        return replace(request, caching=Caching(system=True, ttl="1h"))

    raven.use(hooks(prepare_request)).run("hi", say("Hello."))
    assert raven.model.requests[0].caching.ttl == "1h"


def test_check_model_call(raven):
    @hookimpl
    def check_model_call(request):
        return Deny("That is too much at once.") if len(request.messages[-1].text) > 99 else None

    reply = raven.use(hooks(check_model_call)).run("hi " * 99)
    assert (reply.error_kind, reply.error) == ("cap", "That is too much at once.")
    assert not raven.model.requests


def test_diagnose(raven):
    @hookimpl
    def diagnose():
        if "WEATHER_KEY" not in os.environ:
            return [Finding("weather", "problem", "There is no key.", "Set WEATHER_KEY.")]
        return None

    app = raven.use(hooks(diagnose)).app
    found = dict(raven.wait(app.hooks.by_plugin("diagnose", list, raven=app, probe=False)))
    assert found["mine"][0].mend == "Set WEATHER_KEY."


def test_on_event(raven, capsys):
    @hookimpl
    async def on_event(event):
        if event.type == "tool_finished":
            print(event.call.name, event.result.status)

    raven.use(hooks(on_event)).call_tool("absent")
    assert capsys.readouterr().out == "absent error\n"


def test_preview_tool_call(raven):
    @tool(ask=True)
    def pay(cents: int) -> str:
        """Pay the bill."""
        return "Paid."

    @hookimpl(optionalhook=True)
    def preview_tool_call(call):
        return f"{call.arguments['cents'] / 100:.2f} euros" if call.name == "pay" else None

    raven.use(hooks(preview_tool_call, tools=[pay]))
    del raven.services[APPROVER]
    person = Answering(raven.app, 0)
    assert raven.call_tool("pay", cents=1250) == "Paid."
    assert person.questions[0].detail == "12.50 euros"


def test_describe_user(raven):
    @hookimpl(optionalhook=True)
    def describe_user(turn):
        return f"The {turn.request.actor.role} is a beekeeper."

    raven.use(hooks(describe_user)).use("curator")
    for _ in range(9):
        raven.run("and so on " * 200, say("Yes."))
    raven.run("/compact", call("curator_read_memory"), call("curator_build_context"))
    assert results(raven.model.requests[-1]) == ["The owner is a beekeeper."]


def test_skill_folders(raven, tmp_path):
    @hookimpl(optionalhook=True)
    def skill_folders():
        return [tmp_path / "greet"]

    raven.use("skills").use(hooks(skill_folders))
    (tmp_path / "greet").mkdir()
    (tmp_path / "greet/SKILL.md").write_text("Greet people by name.")
    assert raven.call_tool("find_skill", query="people") == "- greet: Greet people by name."


def in_a_gateway(raven, plugin, platform, until):
    async def work():
        plugins, without = [plugin, platform.plugin()], ["access", "control"]
        async with Gateway(plugins=plugins, without=without, only=[], model=raven.model):
            await until

    raven.wait(work())


def test_admit_message(raven):
    @hookimpl(optionalhook=True, tryfirst=True)
    def admit_message(message):
        from raven_gateway import Handled

        return Handled("pong") if message.text == "ping" else None

    raven.use(mine := hooks(admit_message))
    (platform := Platform()).write("ping")
    in_a_gateway(raven, mine, platform, platform.sees(1))
    assert platform.texts() == ["pong"]


def test_is_still_admitted(raven):
    @hookimpl(optionalhook=True, tryfirst=True)
    def admit_message(channel, message, raven):
        from raven_gateway import Admitted
        from raven_kernel import Actor

        actor = Actor(channel=channel, chat=message.chat)
        return Admitted(raven.request(message.text, session="one", actor=actor), message.person)

    @hookimpl(optionalhook=True, tryfirst=True)
    def is_still_admitted(account):
        return account != "bo"

    @hookimpl
    def run_turn(turn):
        return turn.reply(turn.request.text)

    raven.use(mine := hooks(admit_message, is_still_admitted, run_turn))
    (platform := Platform()).write("from Bo", person="bo")
    platform.write("from Ana")
    in_a_gateway(raven, mine, platform, platform.sees(1))
    assert platform.texts() == ["from Ana"]


def test_serve(raven):
    @hookimpl(optionalhook=True)
    async def serve(gateway):
        await gateway.say("chat", "a", "Raven is up.")
        yield

    raven.use(mine := hooks(serve))
    in_a_gateway(raven, mine, platform := Platform(), platform.sees(1))
    assert platform.texts() == ["Raven is up."]


def test_control_methods(raven):
    @hookimpl(optionalhook=True)
    def control_methods():
        def count(text: str) -> int:
            """How many words the text has."""
            return len(text.split())

        return {"words.count": count}

    raven.use(mine := hooks(control_methods))

    async def work():
        from raven_control import Client

        async with Gateway(plugins=[mine], only=[], model=raven.model), Client() as client:
            return await client.call("words.count", text="a b")

    assert raven.wait(work()) == 2
