"""What people meet in a gateway's chats, with the real plugins and a model over HTTP."""

import asyncio
import io
import socket
from contextlib import asynccontextmanager
from datetime import timedelta

import openai
import pytest
from PIL import Image

from raven_channels import MAX_ATTACHMENT_BYTES, Attachment, RetryLater, WithAttachments
from raven_gateway import Gateway
from raven_kernel import CLOCK, Actor, Clock, Origin, Turn, tool
from raven_tracing import Folder
from support.checks import until
from support.endpoint import calls, chunk, part, says, uses
from support.endpoint import events as stream
from support.gateway import Platform
from support.mcp_setup import Stdio, lines
from support.plugins import plugin, toolbox

SETTINGS = """
[plugins.access]
owners = ["chat:ana"]
guests = ["chat:bo"]
groups = ["chat:team"]
"""
TEAM = {"chat": "team", "private": False, "addressed": True}
REMINDER = "This still waits for your answer."


class Reading(Clock):
    """Its time passes only while people read, though sleeps are real."""

    time = Clock().now()

    def now(self):
        return self.time


class World:
    """`script` has the model's steps for a message. After them, it repeats what the tools gave."""

    def __init__(self, endpoint, home):
        self.platform, self.clock = Platform(), Reading()
        self.endpoint, self.workspace = endpoint, home / "workspace"
        self.script, self.events, self.go = {}, [], asyncio.Event()
        endpoint.always = self._answer

    def _answer(self, request):
        messages = request.messages
        start = max(n for n, each in enumerate(messages) if each["role"] == "user")
        content, since = messages[start]["content"], messages[start:]
        text = content if isinstance(content, str) else content[0].get("text", "")
        first = text.partition("\n")[0]
        if steps := self.script.get(first, [])[sum(e["role"] == "assistant" for e in since) :]:
            return steps[0]
        results = [each["content"] for each in since if each["role"] == "tool"]
        return says(" | ".join(results) or f"heard {first}")

    @asynccontextmanager
    async def running(self, *plugins, **settings):
        @tool(read_only=True)
        async def slow() -> str:
            """Take as long as the test likes."""
            await self.go.wait()
            return "done"

        async with Gateway(
            plugins=[self.platform.plugin(), toolbox(slow), *plugins],
            without=["control"],
            settings={"plugins.gateway.drain_seconds": 0}
            | {f"plugins.{key.replace('__', '.')}": value for key, value in settings.items()},
            services={CLOCK: self.clock},
            listener=lambda event, turn: self.events.append(event),
        ) as self.gateway:
            yield self.gateway

    async def exchange(self, text, chat="a", after=5, **fields):
        """Write after some seconds of thought, and give the chat's next message."""
        self.clock.time += timedelta(seconds=after)
        before = len(self.platform.texts(chat))
        self.platform.write(text, chat, **fields)
        return (await self.delivered(before + 1, chat))[before]

    async def delivered(self, count, chat="a"):
        await self.platform.sees(count, chat)
        async with asyncio.timeout(30):
            while await self.gateway.mailbox.letters():
                await asyncio.sleep(0.002)
        return self.platform.texts(chat)

    async def send_files(self, text, files, chat="a", person="ana"):
        """Gives what the model was sent."""
        attached = tuple(e if isinstance(e, Attachment) else Attachment.of(*e) for e in files)
        before = len(self.platform.texts(chat))
        self.platform.waiting.append(WithAttachments(text, chat, person, attachments=attached))
        self.platform.news.set()
        await self.delivered(before + 1, chat)
        return self.endpoint.requests[-1].messages[-1]["content"]

    def of(self, kind):
        return [event for event in self.events if event.type == kind]

    def ran(self):
        return lines(self.workspace / "ran")

    def stored(self):
        return {e.name: e.read_bytes() for e in self.workspace.glob("inbox/*/*")}


@pytest.fixture
def world(endpoint, home, write):
    write("config.toml", SETTINGS)
    return World(endpoint, home)


class Api:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port, self._token = free.getsockname()[1], "a-token-that-is-long-enough"
        self.settings = {"api__port": self._port, "api__token": self._token}

    async def ask(self, text):
        url, messages = f"http://127.0.0.1:{self._port}/v1", [{"role": "user", "content": text}]
        async with openai.AsyncOpenAI(base_url=url, api_key=self._token) as client:
            answer = await client.chat.completions.create(model="raven", messages=messages)
        return answer.choices[0].message.content


@pytest.fixture
def api():
    return Api()


def risky(*names):
    """Commands that need approval, each of which leaves its name in the file `ran`."""
    commands = ({"command": f"rm -rf {name}; echo {name} >> ran"} for name in names)
    return calls(*(part("exec", each, f"call_{n}", n) for n, each in enumerate(commands)))


def picture():
    Image.new("RGB", (4, 4), "red").save(content := io.BytesIO(), "PNG")
    return content.getvalue()


async def test_a_job_is_denied_at_once_while_a_person_is_asked(world, home):
    world.script = {"job": [risky("old")], "tidy": [risky("old")]}
    async with world.running() as gateway:
        assert "Allow exec?" in await world.exchange("tidy")
        owner = Actor(channel="chat", chat="a")
        request = gateway.raven.request("job", session="job", origin=Origin.CRON, actor=owner)
        job = await gateway.submit(request)
        assert (job.status, job.tool_calls[0].status) == ("needs_approval", "denied")
        assert world.of("approval_settled")[0].seconds < 1
        assert len(world.of("question_asked")) == 1 and not world.ran()
        await world.delivered(2)
        await world.exchange("yes")
    assert world.ran() == ["old"]
    (record,) = Folder(home).session("job")
    assert record.end.status == "needs_approval"
    assert "needs approval, and nobody is there" in record.file.read_text()


async def test_in_a_group_each_command_waits_for_the_owner(world):
    world.script["tidy"] = [risky("one", "two")]
    async with world.running():
        assert "rm -rf one" in await world.exchange("tidy", **TEAM) and not world.ran()
        assert "rm -rf two" in await world.exchange("yes", **TEAM)
        world.platform.write("yes", person="bo", **TEAM | {"addressed": False})
        assert await world.exchange("yes", person="bo", **TEAM) == "heard yes"
        reminder = await world.exchange("wait", **TEAM | {"addressed": False})
        world.platform.write("I am looking into it", **TEAM | {"addressed": False})
        assert reminder.startswith(REMINDER) and "rm -rf two" in reminder
        assert world.ran() == ["one"]
        await world.exchange("yes", **TEAM | {"addressed": False})
    assert world.ran() == ["one", "two"]


async def test_an_expired_request_is_a_no_and_a_late_yes_is_only_a_message(world):
    world.script["tidy"] = [risky("one")]
    async with world.running(permissions__seconds=0.2):
        world.platform.write("tidy")
        asked, lapsed, answer = await world.delivered(3)
        assert "Allow exec?" in asked and "expired, which counts as a no" in lapsed
        assert "did not answer in time" in answer
        assert await world.exchange("yes") == "heard yes"
    assert not world.ran()


async def test_thinking_is_in_no_message_and_no_preview(world):
    world.platform.edit_seconds = 0.005
    quoted = "Write `<think>` first, and go on."
    pieces = {
        "greet": ["<thi", "nk>secret</th", "ink>Hello"],
        "explain": ["Write `<thi", "nk>` first,", " and go on."],
    }
    for text, words in pieces.items():
        spoken = [chunk(content=each) for each in words]
        held = chunk("tool_calls", tool_calls=[part("slow", {})])
        world.script[text] = [stream(*spoken, held, "[DONE]"), stream(*spoken, chunk("stop"))]
    async with world.running():
        for number, (text, whole) in enumerate([("greet", "Hello"), ("explain", quoted)]):
            world.go.clear()
            world.platform.write(text)
            await until(lambda: world.platform.texts()[number:] == [whole])  # noqa: B023
            world.go.set()
            await until(lambda: len(world.of("turn_ended")) > number)  # noqa: B023
            await world.gateway.inbox.idle()
        assert await world.delivered(2) == ["Hello", quoted]
    # A preview is made of these, whenever it is taken.
    assert "".join(each.text for each in world.of("text_delta")) == "Hello" * 2 + quoted * 2


async def test_a_slow_chat_holds_up_no_other_and_keeps_its_own_replies(world, api):
    world.script["work"] = [uses("slow"), uses("message", text="news for A"), says("finished")]
    async with world.running(**api.settings):
        world.platform.write("work")
        await until(lambda: world.of("tool_started"))
        assert await asyncio.gather(world.exchange("hi", "b"), api.ask("hi")) == ["heard hi"] * 2
        world.go.set()
        await world.delivered(2)
    assert world.platform.messages == [("b", "heard hi"), ("a", "news for A"), ("a", "finished")]


COUNTER = """
    from raven_kernel import hookimpl

    def note(turn, when, call):
        with open(turn.raven.home / "counted", "a") as file:
            print(when, call.name, file=file)

    @hookimpl
    async def check_tool_call(call, turn):
        note(turn, "before", call)

    @hookimpl
    async def after_tool_call(call, result, turn):
        note(turn, f"after {result.status}", call)

    @hookimpl
    async def on_event(event, turn):
        if event.type in ("tool_started", "tool_finished"):
            note(turn, event.type, event.call)
"""


async def test_a_plugin_of_hooks_sees_each_call_once_from_every_entry(world, home, write, cli, api):
    tools = {"exec": {"command": "true"}, "recall": {"query": "tea"}, "mcp_notes_find": {}}
    steps = [uses(name, **arguments) for name, arguments in tools.items()]
    world.script["use them"] = steps
    write("config.toml", f'mode = "full"\n{SETTINGS}\n[plugins.memory]\n')
    write("plugins/counter.py", COUNTER)
    Stdio(home, "notes", "find")

    def check():
        stages = ("tool_started", "before", "after ok", "tool_finished")
        wanted = [f"{stage} {name}" for name in tools for stage in stages]
        assert sorted(lines(home / "counted")) == sorted(wanted)
        (home / "counted").unlink()

    assert cli("run", "use them").returncode == 0
    check()

    @tool(read_only=True)
    async def hand_over(turn: Turn) -> str:
        """Start a subagent."""
        fields = {"origin": Origin.SUBAGENT, "parent": turn.request.id}
        return (await turn.raven.run("use them", **fields)).text

    world.script["hand over"] = [uses("hand_over")]
    async with world.running(plugin("parent", tools=[hand_over]), **api.settings) as gateway:
        await api.ask("use them")
        check()
        await world.exchange("use them")
        check()
        await gateway.submit(gateway.raven.request("use them", origin=Origin.CRON))
        check()
        await world.exchange("hand over")
        own = [each for each in lines(home / "counted") if "hand_over" not in each]
        write("counted", "\n".join(own))
        check()


@pytest.mark.parametrize(
    ("typed", "understood"),
    [("2", "green"), ("red", "red"), ("1: dark", "red (their note: dark)"), ("blue", "blue")],
)
async def test_a_question_is_answered_in_the_chat_even_after_a_reload(world, typed, understood):
    question = {"question": "Which *colour*?", "choices": ["red", "green"], "recommended": "red"}
    world.script["paint"] = [uses("ask_user", questions=[question])]
    async with world.running() as gateway:
        asked = await world.exchange("paint")
        assert "Which \\*colour\\*?" in asked and "1. red (recommended)\n2. green" in asked
        await gateway.reload()
        assert "A turn is running, at ask_user" in await world.exchange("/status")
        assert (await world.exchange(typed)).endswith(f"-> {understood}")
        assert not gateway.questions.pending


async def test_a_waiting_question_takes_no_slot_and_no_other_chats_words(world):
    world.script["paint"] = [uses("ask_user", questions=["Which colour?"])]
    async with world.running(gateway__user_turns=1):
        await world.exchange("paint")
        assert await world.exchange("red", "b") == "heard red"
        assert (await world.exchange("green")).endswith("-> green")


async def test_an_unanswered_question_expires(world):
    world.script["paint"] = [uses("ask_user", questions=["Which colour?"])]
    async with world.running(ask_user__seconds=0.2):
        world.platform.write("paint")
        _, lapsed, answer = await world.delivered(3)
    assert lapsed == "The question has expired." and "Time ran out" in answer


@pytest.mark.parametrize(("command", "said"), [("/stop", "Stopped."), ("/new", "This is a new")])
async def test_a_command_ends_a_waiting_request(world, command, said):
    world.script["tidy"] = [risky("one")]
    async with world.running() as gateway:
        await world.exchange("tidy")
        assert (await world.exchange(command)).startswith(said)
        assert not gateway.questions.pending and len(world.of("question_closed")) == 1
        assert await world.exchange("yes") == "heard yes"
    assert not world.ran() and len(world.platform.texts()) == 3


async def test_a_doubled_yes_does_not_grant_the_next_request(world):
    world.script["tidy"] = [risky("one", "two")]
    async with world.running():
        await world.exchange("tidy")
        assert "rm -rf two" in await world.exchange("yes")
        reminder = await world.exchange("yes", after=0.5)
        assert reminder.startswith(REMINDER) and world.ran() == ["one"]
        await world.exchange("yes")
    assert world.ran() == ["one", "two"]


async def test_a_yes_grants_no_request_that_has_yet_to_arrive(world):
    world.script["tidy"] = [risky("one")]
    world.platform.faults["post"].append(RetryLater(3600))
    async with world.running() as gateway:
        world.platform.write("tidy")
        await until(lambda: world.platform.calls and world.of("question_asked"))
        world.platform.write("yes")
        await until(lambda: not world.platform.waiting)
        (pending,) = gateway.questions.pending.values()
        assert not pending.answer.done()
    assert not world.ran()


async def test_a_no_brings_its_reason_to_the_model_as_it_was_typed(world):
    reasons = {
        "no": "",
        "No.": "",
        "no, because of this: a, b": "because of this: a, b",
        "No because it is 10:30": "because it is 10:30",
        "no. Keep it": "Keep it",
        "不行，里面有：照片": "里面有：照片",
    }
    world.script["tidy"] = [risky("one")]
    async with world.running():
        for typed, reason in reasons.items():
            await world.exchange("tidy")
            assert (await world.exchange(typed)).endswith(f"the user said no. {reason}".strip())
        await world.exchange("tidy")
        for unclear in ("no problem", "yes, but not that one", "yes?", "7", ", no"):
            assert (await world.exchange(unclear)).startswith(REMINDER)
        assert not world.ran()
        await world.exchange("Yes!")
    assert world.ran() == ["one"]


@pytest.mark.parametrize("idempotent", [True, False])
async def test_the_answer_comes_below_the_question_and_not_in_the_preview(world, idempotent):
    world.platform = Platform(idempotent, edit_seconds=0.005)
    asks = uses("ask_user", questions=["Which colour?"])
    world.script["paint"] = [
        calls(part("slow", {}), content="Let me see."),
        asks,
        says("Red it is."),
    ]
    async with world.running():
        world.platform.write("paint")
        await world.platform.sees(1)
        world.go.set()
        await world.delivered(2)
        await world.exchange("red")
    assert world.platform.texts() == ["Let me see.", "Which colour?", "Red it is."]


async def test_the_model_reads_a_file_where_the_gateway_has_put_it(world, workspace):
    async with world.running():
        told = await world.send_files("", [("my notes.txt", b"buy tea")])
        path = told.split("path='")[1].split("'")[0]
        world.script["read it"] = [uses("read_file", path=path)]
        assert "buy tea" in await world.exchange("read it")
    assert (world.workspace / path).stat().st_mode & 0o777 == 0o600
    assert not list(workspace.iterdir())


async def test_any_name_gives_a_plain_file_in_the_inbox(world):
    names = {
        "../../config.toml": "config.toml",
        "C:\\Users\\me\\a.txt": "a.txt",
        "..": "file",
        ".env": "env",
        "-rf": "rf",
        "a'/><b\n\0\u202e\ud800.txt": "__b____.txt",
        "re\u0301sume\u0301.pdf": "résumé.pdf",
        "हिन्दी 报告.txt": "हिन्दी 报告.txt",
        "长" * 300 + ".txt": "长" * 65 + ".txt",
    }
    async with world.running():
        await world.send_files("look", [(name, plain.encode()) for name, plain in names.items()])
    assert world.stored() == {plain: plain.encode() for plain in names.values()}


async def test_a_file_that_cannot_be_had_costs_the_message_nothing(world):
    async def endless():
        while True:
            yield bytes(1_000_000)

    async def broken():
        yield b"half"
        raise OSError("cannot get /bot-secret/file")

    files = [Attachment("huge", endless), Attachment("broken", broken)]
    async with world.running():
        told = await world.send_files("look", [*files, *((f"{n}", b"x") for n in range(11))])
    assert f"larger than {MAX_ATTACHMENT_BYTES:,} bytes" in told and "3 more files" in told
    assert "name='broken' missing=" in told and "bot-secret" not in told
    assert sorted(world.stored()) == list("01234567")


async def test_the_model_sees_a_picture_and_a_damaged_one_is_still_kept(world):
    files = {"good": picture(), "cut.png": picture()[:30]}
    async with world.running():
        told = await world.send_files("look", files.items())
    (image,) = (each for each in told if each["type"] == "image_url")
    assert image["image_url"]["url"].startswith("data:image/png;base64,")
    assert "the image cannot be read" in told[0]["text"] and world.stored() == files


async def test_a_guest_brings_only_pictures_and_a_stranger_nothing(world):
    fetched = []

    async def watched():
        fetched.append(True)
        yield b""

    async with world.running():
        files = [("a.png", picture()), ("run.sh", b"true")]
        text, image = await world.send_files("look", files, "b", "bo")
        await world.send_files("look", [Attachment("a", watched)], "c", "cy")
    assert image["type"] == "image_url" and "a guest can send only pictures" in text["text"]
    assert not (world.stored() or fetched)


async def test_an_inbox_that_is_a_link_leads_no_file_elsewhere(world, workspace):
    async with world.running():
        (world.workspace / "inbox").symlink_to(workspace)
        assert "is a link" in await world.send_files("look", [("a.txt", b"x")])
    assert not list(workspace.iterdir())


async def test_new_begins_afresh_for_the_very_next_message_and_after_a_restart(world):
    def history():
        sent = world.endpoint.requests[-1].messages
        return [each["content"].partition("\n")[0] for each in sent if each["role"] == "user"]

    async with world.running():
        await world.exchange("elsewhere", "b")
        await world.exchange("first")
        for text in ("/new", "second", "/new", "/new", "third"):
            world.platform.write(text)
        await until(lambda: "heard third" in world.platform.texts())
        assert history() == ["third"]
    async with world.running():
        await world.exchange("fourth")
        assert history() == ["third", "fourth"]
        await world.exchange("again", "b")
        assert history() == ["elsewhere", "again"]


async def test_help_lists_what_each_person_may_use(world):
    async with world.running(access__guest_commands=["status", "model"]):
        for_owner = await world.exchange("/help")
        guest = {"chat": "b", "person": "bo"}
        for_guest = await world.exchange("/help", **guest)
        assert "Only the owner" in await world.exchange("/model openai/test", **guest)
    assert all(f"/{name}:" in for_owner for name in ("model", "status", "usage", "new", "stop"))
    assert "/status:" in for_guest and "/usage" not in for_guest


async def test_a_question_passes_after_send_and_an_approval_is_masked(world):
    async def after_send(text):
        return text.replace("colour", "hue")

    key = "a_very_private_value_123"
    world.script = {"paint": [uses("ask_user", questions=["Which colour?"])], "tidy": [risky(key)]}
    async with world.running(plugin("editor", after_send), secrets__env={"KEY": key}):
        assert await world.exchange("paint") == "Which hue?"
        for text in ("tidy", "wait"):
            told = await world.exchange(text, "b")
            assert "rm -rf [secret:KEY]" in told and "private" not in told


async def test_the_agent_works_in_its_workspace_and_reaches_no_more_of_the_home(world):
    world.script["look"] = [
        uses("write_file", path="a.txt", content="by the tool"),
        uses("exec", command="cat a.txt; echo made > b.txt; cat ../config.toml ../gateway/*.db"),
        uses("read_file", path="../config.toml"),
    ]
    async with world.running():
        told = await world.exchange("look")
    assert "by the tool" in told and (world.workspace / "b.txt").read_text() == "made\n"
    assert "chat:ana" not in told and "SQLite" not in told and "Raven's own" in told
