"""/model, /status and /usage."""

import asyncio
import json

import pexpect
import pytest

from raven_gateway import Gateway
from raven_kernel import SESSIONS, Actor, Busy, Raven, Turn, tool
from support.checks import until
from support.endpoint import chunk, says, uses, whole
from support.endpoint import events as stream
from support.gateway import Platform, open_door
from support.plugins import toolbox

GUEST, GROUP = Actor("bo", "guest", "chat", "b"), Actor(channel="chat", chat="g", private=False)


@pytest.fixture(autouse=True)
def models(endpoint):
    names = ["test", "large", "dated-20260101", "maker/open", "/srv/private/tiny.gguf"]
    endpoint.pages["/v1/models"] = whole({"data": [{"id": name} for name in names]})
    endpoint.always = lambda request: says(f"I am {request.body['model']}")


async def talk(*texts, options=None, **fields):
    """The replies of one start of Raven."""
    async with Raven(**options or {}) as raven:
        replies = [await raven.run(text, **{"session": "s"} | fields) for text in texts]
    return [reply.text or reply.error for reply in replies]


async def test_a_model_is_kept_for_one_conversation_until_it_is_undone():
    assert await talk("/model openai/large") == ["This conversation now uses openai/large."]
    assert await talk("hi", session="other") == ["I am test"]
    answer, listing, _, after = await talk("hi", "/model", "/model default", "hi")
    assert (answer, after) == ("I am large", "I am test")
    assert "Model: openai/large, set for this conversation" in listing
    assert "In the settings: openai/test" in listing
    assert await talk("hi") == ["I am test"]


async def test_status_gives_the_window_that_the_server_has(endpoint):
    endpoint.pages["/props"] = whole({"default_generation_settings": {"n_ctx": 4096}})
    (status,) = await talk("/status")
    assert "of 3,584 tokens" in status


def test_a_one_shot_has_the_commands_and_a_refusal_fails(cli):
    assert cli("run", "/model large").returncode == 0
    assert cli("run", "-c", "hi").stdout == "I am large\n"
    refused = cli("run", "-c", "/model lrage")
    assert refused.returncode and "Did you mean 'openai/large'?" in refused.stderr


def test_the_terminals_chat_has_them(cli, monkeypatch):
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.setenv("PROMPT_TOOLKIT_NO_CPR", "1")
    with pexpect.spawn(cli.program, ["run"], encoding="utf-8", timeout=30) as chat:
        for typed, answer in [
            ("/model larg", "Did you mean"),
            ("/model large", "now uses"),
            ("hi", "I am large"),
            ("/status", "set for this conversation"),
            ("/usage", "calls: 1"),
            ("/new", "new session"),
            ("hi", "I am test"),
        ]:
            chat.expect_exact("\x1b[?2004h")  # the line editor is ready
            chat.send(f"{typed}\r")
            chat.expect_exact(answer)


@pytest.mark.parametrize("name", ["large", "  large\n", "dated", "maker/open"])
async def test_a_name_may_be_as_the_endpoint_has_it(name):
    assert (await talk(f"/model {name}", "hi"))[1] == f"I am {name.strip()}"


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("openai/larg", "Did you mean 'openai/large'?"),
        ("opnai/large", "Did you mean 'openai/large'?"),
        ("defualt", "Did you mean 'default'?"),
        ("which is best?", "Choose from: default, "),
        ("openai/", "There is no model 'openai/'."),
        ("anthropic/claude", "ANTHROPIC_API_KEY is not set"),
        ("huggingface/http://127.0.0.1/x", "An address belongs in the settings"),
        ("openai/" + "x" * 5000, "Write /model PROVIDER/MODEL"),
    ],
    ids=lambda value: value[:20],
)
async def test_a_bad_name_is_refused_and_changes_nothing(name, why):
    refusal, answer = await talk(f"/model {name}", "hi")
    assert why in refusal and answer == "I am test"


async def test_a_name_that_cannot_be_checked_is_taken_with_a_warning(endpoint):
    endpoint.pages.clear()
    said, answer = await talk("/model openai/new", "hi")
    assert "unchecked" in said and answer == "I am new"


async def test_a_key_stays_with_its_address(endpoint, second_endpoint, home, monkeypatch):
    monkeypatch.setenv("RAVEN_API_KEY", "the-first-key")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", second_endpoint.root)
    await talk("/model large", "hi", "/model anthropic/claude", "hi")
    (first,), second = endpoint.requests, second_endpoint.requests
    assert first.headers["authorization"] == "Bearer the-first-key"
    assert second and not any("the-first-key" in str(each.headers) for each in second)
    (stored,) = (file.read_text() for file in home.glob("sessions/*.jsonl"))
    assert "the-first-key" not in stored and endpoint.root not in stored


async def test_a_conversation_does_not_follow_its_models_name_to_another_address(
    second_endpoint, monkeypatch
):
    await talk("/model large")
    monkeypatch.setenv("RAVEN_BASE_URL", second_endpoint.url)
    assert "no longer set up as it was" in (await talk("hi"))[0]
    assert not second_endpoint.requests
    second_endpoint.will(says("moved"))
    assert (await talk("/model default", "hi"))[1] == "moved"


async def test_the_later_of_the_option_and_the_command_wins():
    await talk("/model large")
    named = {"model": "openai/named"}
    answers = await talk("hi", "/model dated", "hi", options=named)
    assert answers[::2] == ["I am named", "I am dated"]
    assert await talk("hi", options=named) == await talk("hi") == ["I am dated"]


async def test_it_outranks_routing_and_knows_its_names(write, cli):
    write(
        "config.toml",
        """
        [plugins.routing]
        models = { cheap = "openai/small", deep = "openai/huge" }
        rules = [{ words = ["hi"], use = "cheap" }]
        """,
    )
    routed, listing, _, chosen = await talk("hi", "/model", "/model deep", "hi")
    assert (routed, chosen) == ("I am small", "I am huge") and "cheap, deep" in listing
    assert "it was set with /model" in cli("routing", "explain", "-s", "s", "hi").stdout


async def test_only_the_owner_changes_it_and_others_see_no_path():
    assert await talk("/model large", "hi", actor=GUEST) == [
        "Only the owner can change the model.",
        "I am test",
    ]
    await talk("/model openai//srv/private/tiny.gguf")
    for actor in (GUEST, GROUP):
        told = "\n".join(await talk("/model", "/status", "/usage", "/model tiny.guf", actor=actor))
        assert "openai/tiny.gguf" in told and "private" not in told


async def test_without_a_model_the_commands_answer_and_name_no_file_to_a_guest(monkeypatch, home):
    monkeypatch.delenv("RAVEN_MODEL")
    assert all("No model is set" in each for each in await talk("/model", "/status"))
    assert str(home) not in "".join(await talk("/model", "/status", actor=GUEST))


async def test_in_a_chat_they_answer_while_a_turn_runs(endpoint):
    platform, go = Platform(), asyncio.Event()

    @tool(read_only=True)
    async def slow() -> str:
        """Take a while."""
        await go.wait()
        return "done"

    endpoint.will(uses("slow"))
    door, seen = open_door(Busy.APPEND), []
    async with Gateway(
        plugins=[platform.plugin(), door, toolbox(slow)],
        without=["access", "control"],
        listener=lambda event, turn: seen.append(event.type),
    ) as gateway:
        platform.write("work")
        await until(lambda: "tool_started" in seen)
        await gateway.reload()
        for text in ("next", "/status"):
            platform.write(text)
        assert "A turn is running, at slow. Messages that wait: 1" in (await platform.sees(1))[0]
        platform.write("/model larg")
        assert "Did you mean 'openai/large'?" in (await platform.sees(2))[1]
        platform.write("/model large")
        assert "The running turn keeps its model" in (await platform.sees(3))[2]
        go.set()
        assert sorted((await platform.sees(6))[3:]) == [
            "I am large",
            "I am test",
            "This conversation now uses openai/large.",
        ]
    assert await talk("hi", session="chat:a") == ["I am large"]


async def test_it_says_so_when_another_raven_holds_the_session(monkeypatch):
    monkeypatch.setattr("raven_chat_commands.model.UNNOTICED_SECONDS", 0.01)
    platform = Platform()
    async with Raven() as other, Raven(plugins=[platform.plugin()]) as raven:
        async with other.service(SESSIONS).open(Turn(other, other.request("", session="s"))):
            actor = Actor(channel="chat", chat="a")
            reply = raven.submit(raven.request("/model large", session="s", actor=actor))
            assert "The running turn keeps its model" in (await platform.sees(1))[0]
        assert "now uses" in (await reply).text


async def test_status_of_an_idle_conversation():
    options = {"settings": {"mode": "ask", "context_window": 8000}}
    before, _, after = await talk("/status", "word " * 1000, "/status", options=options)
    model, activity, _, mode = after.splitlines()
    assert (model, activity, mode) == (
        "- Model: openai/test",
        "- Nothing is running.",
        "- Mode: ask",
    )
    used = [
        int(e.split("about ")[1].split(" of 7,000")[0].replace(",", "")) for e in (before, after)
    ]
    assert 1000 <= used[1] - used[0] < 2000


@pytest.mark.parametrize(
    ("options", "figures"),
    [
        ({}, "calls: 2; tokens: 2,400 in (0 from the cache), 14 out"),
        ({"without": ["tracing"]}, "calls: 2; its history has about"),
        ({"plugins": ["token_wise"]}, "calls: 2; tokens: 2,400 in, 14 out; cache hit rate"),
    ],
)
async def test_usage_always_answers_and_never_reaches_the_model(endpoint, options, figures):
    counted = {"choices": [], "usage": {"prompt_tokens": 1200, "completion_tokens": 7}}
    endpoint.always = stream(chunk(content="ok"), chunk("stop"), counted, "[DONE]")
    *_, plain, worded = await talk("a", "b", "/usage", "/usage today", options=options)
    assert figures in plain and plain == worded and len(endpoint.requests) == 2
    assert ("enable token_wise" in plain) == ("plugins" not in options)


def test_a_turn_loads_no_command_and_sends_the_same(cli, monkeypatch):
    without = cli("run", "--dry-run", "--without", "chat_commands", "hi").stdout
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = cli("run", "--dry-run", "hi")
    assert "raven_chat_commands." not in done.stderr
    for part in (lambda body: body["tools"], lambda body: body["messages"][0]):
        assert part(json.loads(done.stdout)) == part(json.loads(without))
