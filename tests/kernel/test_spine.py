import asyncio
import random

import pytest
from pydantic import TypeAdapter

from raven_kernel import (
    Actor,
    Busy,
    ConfigError,
    Decision,
    Image,
    Message,
    Origin,
    RavenError,
    Rights,
    Turn,
    TurnRequest,
    tool,
)
from raven_kernel.testing import ScriptedModel, call, say
from support.checks import assert_valid_history, until
from support.plugins import hooks, toolbox

SYSTEM = [origin for origin in Origin if origin != Origin.USER]


class Held:
    """A model step that waits until it is let go."""

    def __init__(self, then):
        self.then, self.reached, self.go = then, asyncio.Event(), asyncio.Event()
        self.waiting = []

    async def __call__(self, request):
        self.waiting.append(request.messages[-1].text)
        self.reached.set()
        await self.go.wait()
        return self.then


class Chat:
    def __init__(self):
        self.sent = []

    async def send(self, chat, reply):
        self.sent.append((chat, reply.text))


class LiveChat(Chat):
    async def show(self, chat, event):
        if event.type == "text_delta":
            self.sent.append((chat, f"~{event.text}"))


@tool(read_only=True)
async def ping() -> str:
    """Answer pong."""
    await asyncio.sleep(0)
    return "pong"


def said(request):
    return [each.text for each in request.messages if each.role != "tool" and each.text]


def channels(**outlets):
    def register_channels():
        return outlets

    return register_channels


async def test_a_conversation_takes_its_turns_in_order(make_raven):
    model = ScriptedModel(*(say(f"answer {n}") for n in range(3)))
    async with make_raven(model) as raven:
        await asyncio.gather(*(raven.run(f"ask {n}", session="s") for n in range(3)))
    assert said(model.requests[-1]) == ["ask 0", "answer 0", "ask 1", "answer 1", "ask 2"]


async def test_users_get_four_slots_and_the_system_two_of_its_own(make_raven):
    held = Held(say("ok"))
    async with make_raven(ScriptedModel(*[held] * 12)) as raven:
        turns = [raven.submit(raven.request("system", origin=origin)) for origin in SYSTEM]
        turns += [raven.submit(raven.request("user")) for _ in range(7)]
        await until(lambda: len(held.waiting) >= 6)
        assert sorted(held.waiting) == ["system"] * 2 + ["user"] * 4
        held.go.set()
        assert {reply.text for reply in await asyncio.gather(*turns)} == {"ok"}


async def test_an_injection_joins_the_running_turn_through_the_inbound_hooks(make_raven):
    def before_user_inbound(text):
        return text.upper()

    model = ScriptedModel(held := Held(call("ping")), say("both"))
    async with make_raven(model, hooks(before_user_inbound, tools=[ping])) as raven:
        first = raven.submit(raven.request("a", session="s"))
        await held.reached.wait()
        second = raven.submit(raven.request("b", session="s", busy=Busy.INJECT))
        await asyncio.sleep(0)
        held.go.set()
        assert (await first).text == "both"
        assert await second == await first
    assert said(model.requests[1]) == ["A", "B"]
    assert_valid_history(model.requests[1].messages)


async def test_an_injection_that_a_hook_answers_gets_that_answer(make_raven):
    def before_user_inbound(text):
        return Decision(answer="picked") if text == "pick" else None

    chat, actor = Chat(), Actor(channel="c", chat="1")
    model = ScriptedModel(held := Held(call("ping")), say("done"))
    async with make_raven(
        model, hooks(before_user_inbound, channels(c=chat), tools=[ping])
    ) as raven:
        first = raven.submit(raven.request("a", session="s", actor=actor))
        await held.reached.wait()
        second = raven.submit(raven.request("pick", session="s", actor=actor, busy=Busy.INJECT))
        await asyncio.sleep(0)
        held.go.set()
        assert [(await first).text, (await second).text] == ["done", "picked"]
    assert chat.sent == [("1", "picked"), ("1", "done")]


@pytest.mark.parametrize(
    ("step", "fields"),
    [
        ([], {"busy": Busy.INJECT}),
        ([call("ping")], {"busy": Busy.INJECT, "actor": Actor("guest", "guest")}),
        ([call("ping")], {"busy": Busy.INJECT, "rights": Rights("plan")}),
        *(([call("ping")], {"busy": busy, "origin": origin}) for busy in Busy for origin in SYSTEM),
    ],
)
async def test_what_cannot_join_or_interrupt_becomes_the_next_turn(make_raven, step, fields):
    steps = [*step, say("one"), say("two")]
    model = ScriptedModel(held := Held(steps[0]), *steps[1:])
    async with make_raven(model, toolbox(ping)) as raven:
        first = raven.submit(raven.request("a", session="s"))
        await held.reached.wait()
        second = raven.submit(raven.request("b", session="s", **fields))
        await asyncio.sleep(0)
        held.go.set()
        assert [(await first).text, (await second).text] == ["one", "two"]
    assert said(model.requests[-1]) == ["a", "one", "b"]


async def test_an_interruption_cancels_the_turn_and_goes_first(make_raven):
    model = ScriptedModel(held := Held(say("never")), say("urgent"), say("queued"))
    async with make_raven(model) as raven:
        first = raven.submit(raven.request("a", session="s"))
        await held.reached.wait()
        queued = raven.submit(raven.request("b", session="s"))
        assert (await raven.run("c", session="s", busy=Busy.INTERRUPT)).text == "urgent"
        assert ((await first).status, (await queued).text) == ("cancelled", "queued")


async def test_giving_up_the_wait_cancels_the_turn(make_raven, events):
    model = ScriptedModel(held := Held(say("never")), say("next"))
    async with make_raven(model) as raven:
        first = raven.submit(raven.request("a", session="s"))
        await held.reached.wait()
        first.cancel()
        assert (await raven.run("b", session="s")).text == "next"
    assert [e.reply.status for e in events if e.type == "turn_ended"] == ["cancelled", "answered"]


async def test_closing_cancels_running_and_waiting_turns(make_raven):
    async with make_raven(ScriptedModel(held := Held(say("never")))) as raven:
        turns = [raven.submit(raven.request(text, session="s")) for text in "ab"]
        await held.reached.wait()
    assert [turn.result().status for turn in turns] == ["cancelled"] * 2
    with pytest.raises(RavenError, match="not running"):
        await raven.run("late")


async def test_a_reply_goes_to_the_chat_that_asked_streamed_or_not(make_raven):
    plain, live = Chat(), LiveChat()
    model = ScriptedModel(say("one"), say("two"), say("three"))
    async with make_raven(model, hooks(channels(plain=plain, live=live))) as raven:
        for channel in ("plain", "live", "none"):
            await raven.run("x", actor=Actor(channel=channel, chat=f"{channel}-chat"))
    assert plain.sent == [("plain-chat", "one")]
    assert live.sent == [("live-chat", "~two"), ("live-chat", "two")]


async def test_a_broken_outlet_is_reported_and_does_not_fail_the_turn(make_raven, notices):
    class Broken:
        async def send(self, chat, anything):
            raise OSError("offline")

        show = send

    async with make_raven(ScriptedModel(say("hi")), hooks(channels(c=Broken()))) as raven:
        assert (await raven.run("x", actor=Actor(channel="c"))).text == "hi"
    assert notices().count("could not deliver: OSError: offline") == 2


async def test_stopping_a_turn_that_is_being_delivered_loses_nothing(make_raven):
    sending, go = asyncio.Event(), asyncio.Event()

    class Slow(Chat):
        async def send(self, chat, reply):
            sending.set()
            await go.wait()
            await super().send(chat, reply)

    async with make_raven(ScriptedModel(say("hi")), hooks(channels(c=(chat := Slow())))) as raven:
        turn = raven.submit(raven.request("x", session="s", actor=Actor(channel="c")))
        await sending.wait()
        stop = asyncio.create_task(raven.stop("s"))
        await asyncio.sleep(0)
        go.set()
        await stop
        assert ((await turn).text, chat.sent) == ("hi", [("", "hi")])


@pytest.mark.parametrize(
    ("text", "session"), [(" ", "s"), ("x", ""), ("x", "a\nb"), ("x", "s" * 501)]
)
async def test_a_request_that_makes_no_sense_is_refused(make_raven, text, session):
    async with make_raven(ScriptedModel()) as raven:
        with pytest.raises(ConfigError):
            await raven.run(text, session=session)


async def test_a_request_survives_serialisation(make_raven):
    request = make_raven().request(
        "x", origin=Origin.CRON, images=(Image("image/png", "AA=="),), rights=Rights("ask", ("a",))
    )
    adapter = TypeAdapter(TurnRequest)
    assert adapter.validate_json(adapter.dump_json(request)) == request


@pytest.mark.parametrize("seed", range(25))
async def test_any_mix_of_messages_and_stops_is_answered_and_leaves_valid_histories(
    make_raven, seed
):
    dice = random.Random(seed)

    async def step(request):
        assert_valid_history(request.messages)
        for _ in range(dice.randrange(4)):
            await asyncio.sleep(0)
        calls = tuple(call("ping").calls[0] for _ in range(dice.randrange(3)))
        return say("done") if not calls else Message("assistant", calls=calls)

    model = ScriptedModel(*[step] * 2000)
    settings = {"limits.repeats": 100, "limits.user_turns": 2}
    async with make_raven(model, toolbox(ping), only=["toolbox"], settings=settings) as raven:
        turns = {}
        for number in range(30):
            session = dice.choice("abc")
            request = raven.request(f"m{number}", session=session, busy=dice.choice(list(Busy)))
            turns[request] = raven.submit(request)
            if dice.random() < 0.2:
                await raven.stop(session)
            for _ in range(dice.randrange(8)):
                await asyncio.sleep(0)
        for request, reply in zip(turns, await asyncio.gather(*turns.values()), strict=True):
            assert reply.status in ("answered", "cancelled"), reply.error
            await raven.run("last", session=request.session)
            heard = said(model.requests[-1]).count(request.text)
            assert heard == 1 or (heard, reply.status) == (0, "cancelled")


@pytest.mark.parametrize("manner", ["swallows", "is timing out"])
async def test_a_stop_holds_whatever_the_running_tool_does(make_raven, manner):
    reached = asyncio.Event()

    @tool(seconds=0.01 if manner == "is timing out" else 60)
    async def stubborn() -> None:
        """Hang."""
        if manner == "swallows":
            reached.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            if not reached.is_set():
                reached.set()
                await asyncio.Event().wait()

    model = ScriptedModel([call("stubborn"), call("write_file", path="a", content="")], say("done"))
    async with make_raven(model, toolbox(stubborn)) as raven:
        turn = raven.submit(raven.request("x", session="s"))
        await reached.wait()
        await raven.stop("s")
        assert ((await turn).status, list(raven.workspace.iterdir())) == ("cancelled", [])


async def test_an_interruption_loses_no_message_that_waits_for_a_slot(make_raven):
    model = ScriptedModel(held := Held(say("other")), say("one"), say("two"))
    async with make_raven(model, settings={"limits.user_turns": 1}) as raven:
        raven.submit(raven.request("busy"))
        raven.submit(raven.request("book a table", session="s"))
        await held.reached.wait()
        second = raven.submit(raven.request("for four", session="s", busy=Busy.INTERRUPT))
        await asyncio.sleep(0)
        held.go.set()
        await second
    assert said(model.requests[-1]) == ["book a table", "one", "for four"]


async def test_a_turn_can_wait_for_its_child_when_the_pool_is_full(make_raven):
    @tool
    async def delegate(turn: Turn) -> str:
        """Delegate."""
        return (await turn.raven.run("sub", origin=Origin.SUBAGENT, parent=turn.request.id)).text

    model = ScriptedModel(call("delegate"), say("child"), say("{result}"))
    async with make_raven(model, toolbox(delegate), settings={"limits.system_turns": 1}) as raven:
        assert (await raven.run("x", origin=Origin.CRON)).text == "child"


async def test_an_injection_submitted_again_is_not_run_again(make_raven):
    model = ScriptedModel(held := Held(call("ping")), say("both"))
    async with make_raven(model, toolbox(ping)) as raven:
        raven.submit(raven.request("a", session="s"))
        await held.reached.wait()
        second = raven.submit(request := raven.request("b", session="s", busy=Busy.INJECT))
        await asyncio.sleep(0)
        held.go.set()
        await second
    async with make_raven(ScriptedModel()) as raven:
        assert (await raven.submit(request)).text == "both"
