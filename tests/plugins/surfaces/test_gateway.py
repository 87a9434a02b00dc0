"""The gateway's core: durable in and out, reloads and stopping."""

import asyncio
import os
from datetime import timedelta
from functools import partial

import pytest
from click.testing import CliRunner
from pydantic import BaseModel

from raven_backup.command import backup, restore
from raven_channels import (
    Attachment,
    Letter,
    RetryLater,
    Undeliverable,
    WithAttachments,
    utf16_units,
)
from raven_gateway import Gateway
from raven_kernel import (
    CLOCK,
    Actor,
    Busy,
    ConfigError,
    File,
    Message,
    ModelError,
    ModelResponse,
    Provider,
    Raven,
    RavenError,
    TextDelta,
    Turn,
    tool,
)
from raven_kernel.testing import MovableClock, call
from support.checks import until
from support.gateway import Platform, open_door
from support.plugins import plugin, toolbox


class Echo(Provider):
    """It answers with what it has not yet answered. `use NAME` calls that tool first."""

    name = "echo"

    def __init__(self):
        self.go, self.asked = asyncio.Event(), 0
        self.go.set()

    async def complete(self, request, emit):
        self.asked += 1
        messages = request.messages
        ends = [n for n, e in enumerate(messages) if e.role == "assistant" and not e.calls]
        new = messages[ends[-1] + 1 if ends else 0 :]
        if new[0].text == "fail":
            raise ModelError("auth", "the vendor says sk-123 is wrong")
        if new[0].text.startswith("use ") and len(new) == 1:
            return ModelResponse(call(new[0].text[4:]))
        text = f"{request.model.name}: " + ", ".join(e.text for e in new if e.text)
        await emit(TextDelta(text[:3]))
        await self.go.wait()
        return ModelResponse(Message("assistant", text))


class Tools:
    def __init__(self):
        self.go, self.runs = asyncio.Event(), 0

        @tool
        async def slow() -> str:
            """Take a while."""
            self.runs += 1
            await self.go.wait()
            return "done"

        @tool
        async def consult(turn: Turn) -> str:
            """Wait for a person."""
            async with turn.waiting_for_a_person():
                return await slow()

        @tool
        async def draw(turn: Turn) -> File:
            """Make a file."""
            (turn.workspace / "a.png").write_bytes(b"picture")
            return File("a.png")

        self.plugin = toolbox(slow, consult, draw)


@pytest.fixture
def platform():
    return Platform()


@pytest.fixture
def model():
    return Echo()


@pytest.fixture
def tools():
    return Tools()


@pytest.fixture
def clock():
    return MovableClock()


@pytest.fixture
def gateway(platform, model, tools, clock, events, write):
    write("config.toml", 'model = "echo/one"')

    def make(*more, door=None, **settings):
        provider = plugin("provider", register_providers(model))
        return Gateway(
            plugins=[platform.plugin(), door or open_door(), provider, tools.plugin, *more],
            only=["sessions"],
            without=["access", "control"],
            settings={f"plugins.gateway.{key}": value for key, value in settings.items()},
            services={CLOCK: clock},
            listener=lambda event, turn: events.append(event),
        )

    return make


def register_providers(model):
    async def register_providers():
        return [model]

    return register_providers


async def settled(gateway, **counts):
    wanted = {"inbox": 0, "outbox": 0, "failed": 0} | counts
    async with asyncio.timeout(30):
        while await gateway.mailbox.counts() != wanted:
            await asyncio.sleep(0.002)


async def sleeps(clock, at_least):
    await until(lambda: any(seconds >= at_least for seconds in clock.slept))
    clock.slept.clear()


async def test_a_message_that_comes_again_is_answered_once(gateway, platform, model):
    async with gateway() as running:
        for _ in range(2):
            platform.write("hello", id="m1")
        await platform.sees(1)
        await settled(running)
    async with gateway() as running:
        platform.write("hello", id="m1")
        platform.write("hello", id="m2")
        platform.write("hello", id="m1", chat="b")
        await platform.sees(2), await platform.sees(1, "b")
        await settled(running)
    assert platform.texts() == ["one: hello"] * 2 and model.asked == 3


async def test_nobody_gets_in_without_a_plugin_that_admits(gateway, platform, model):
    async with gateway(door=plugin("nothing")):
        platform.write("hello")
        await until(lambda: not platform.waiting)
    assert not model.asked and not platform.messages


async def test_a_message_is_not_acknowledged_until_it_is_stored(gateway, platform, clock, notices):
    async with gateway() as running:
        receive = running.mailbox.receive

        async def full(*arguments):
            raise RavenError("the disk is full")

        running.mailbox.receive = full
        platform.write("hello")
        await sleeps(clock, 1)
        assert platform.waiting and "the disk is full" in notices()
        running.mailbox.receive = receive
        await clock.advance(timedelta(seconds=1))
        assert await platform.sees(1) == ["one: hello"]


async def test_a_message_waits_while_it_cannot_be_judged(gateway, platform, clock):
    faults = [RavenError("the list is damaged")]

    async def admit_message():
        if faults:
            raise faults.pop()

    async with gateway(open_door(), door=plugin("guard", admit_message)):
        platform.write("hello")
        await sleeps(clock, 1)
        assert platform.waiting
        await clock.advance(timedelta(seconds=1))
        assert await platform.sees(1) == ["one: hello"]


async def test_a_message_during_a_turn_steers_it(gateway, platform, tools):
    async with gateway() as running:
        platform.write("use slow")
        await until(lambda: tools.runs)
        platform.write("in blue")
        await settled(running, inbox=2)
        tools.go.set()
        await settled(running)
    assert platform.texts() == ["one: use slow, done, in blue"]


async def test_stop_ends_the_turn_and_is_the_only_reply(gateway, platform, tools):
    async with gateway() as running:
        platform.write("use slow")
        await until(lambda: tools.runs)
        platform.write("/stop")
        await platform.sees(1)
        await settled(running)
    assert platform.texts() == ["Stopped."]


async def test_a_chat_sees_an_errors_kind_and_not_the_vendors_text(gateway, platform):
    async with gateway():
        platform.write("fail")
        platform.write(" ", chat="b")
        assert await platform.sees(1) == ["The model's provider refused Raven's key."]
        assert await platform.sees(1, "b") == ["The message is empty."]


async def test_a_stop_lets_turns_finish_and_keeps_what_waits(gateway, platform, tools):
    async with gateway(door=open_door(Busy.APPEND)) as running:
        platform.write("use slow")
        platform.write("next")
        await settled(running, inbox=2)
        await until(lambda: tools.runs)
        asyncio.get_running_loop().call_later(0.02, tools.go.set)
    assert platform.texts() == ["one: use slow, done"]
    async with gateway():
        assert (await platform.sees(2))[1] == "one: next"


async def test_a_turn_that_is_cut_short_goes_on_and_runs_no_tool_twice(gateway, platform, tools):
    async with gateway(drain_seconds=0):
        platform.write("use slow")
        await until(lambda: tools.runs)
    assert not platform.messages
    async with gateway() as running:
        await settled(running)
    assert platform.texts() == ["one: use slow, The call was cancelled and may have partly run."]
    assert tools.runs == 1


async def test_a_turn_submitted_just_before_a_stop_keeps_to_the_stops_time_limit(gateway, model):
    model.go.clear()
    async with asyncio.timeout(30), gateway(drain_seconds=0) as running:
        late = running.submit(running.raven.request("hello"))
    assert (await late).status == "cancelled"


async def test_a_call_is_on_disk_before_its_tool_runs(gateway, platform, tools, home, monkeypatch):
    synced = []

    def fsync(descriptor):
        synced.extend((tools.runs, each.read_text()) for each in home.glob("sessions/*.jsonl"))

    monkeypatch.setattr(os, "fsync", fsync)
    tools.go.set()
    async with gateway():
        platform.write("use slow")
        await platform.sees(1)
    assert any(runs == 0 and "started" in log for runs, log in synced)


async def test_a_command_that_a_crash_cut_short_is_not_run_again(gateway, platform):
    async with gateway() as running:
        actor = Actor(channel="chat", chat="a")
        request = running.raven.request("/help", session="chat:a", actor=actor)
        await running.mailbox.receive(request.id, request)
    async with gateway():
        (told,) = await platform.sees(1)
    assert told.startswith("Raven restarted during /help.")


async def test_a_message_that_had_joined_a_turn_is_not_answered_again(
    gateway, platform, tools, model
):
    async with gateway(drain_seconds=0) as running:
        platform.write("use slow")
        await until(lambda: tools.runs)
        platform.write("in blue")
        await settled(running, inbox=2)
        model.go.clear(), tools.go.set()
        await until(lambda: model.asked == 2)
    model.go.set()
    async with gateway() as running:
        await settled(running)
    assert platform.texts() == ["one: use slow, done, in blue"]


async def test_letters_keep_their_order_through_faults_and_a_restart(gateway, platform, clock):
    platform.limit = 10
    platform.faults["post"].extend([None, OSError("reset")])
    async with gateway() as running:
        await running.say("chat", "a", "first one, in parts")
        await running.say("chat", "a", "second")
        await sleeps(clock, 1)
        await running.say("chat", "b", "other")
        await platform.sees(1, "b")
    clock.slept.clear()
    async with gateway() as running:
        await sleeps(clock, 0.5)
        await clock.advance(timedelta(seconds=2))
        await settled(running)
    assert "".join(platform.texts()) == "first one, in partssecond"


async def test_what_cannot_be_delivered_is_kept_and_holds_nothing_up(gateway, platform, notices):
    platform.faults["post"].append(Undeliverable("blocked"))
    async with gateway() as running:
        for text in ("first", "second"):
            await running.say("chat", "a", text)
        await settled(running, failed=1)
        (kept,) = await running.mailbox.letters()
    assert (kept.letter.text, kept.error, platform.texts()) == ("first", "blocked", ["second"])
    assert "Gave up letter 1: blocked" in notices()


@pytest.mark.parametrize("refused", ["edit", "upload"])
async def test_a_streamed_reply_waits_out_a_429_and_ends_as_one_copy(
    gateway, platform, model, clock, refused
):
    platform.edit_seconds = 1
    model.go.clear()
    async with gateway() as running:
        platform.write("use draw")
        await until(lambda: model.asked == 2)
        await clock.advance(timedelta(seconds=1))
        assert platform.texts() == ["one"]
        platform.faults[refused].append(RetryLater(30))
        model.go.set()
        await sleeps(clock, 30)
        calls = len(platform.calls)
        await clock.advance(timedelta(seconds=29))
        assert len(platform.calls) == calls
        await clock.advance(timedelta(seconds=1))
        await settled(running)
    text, picture = platform.texts()
    assert text.startswith("one: use draw, ") and picture == b"picture"


async def test_a_preview_from_before_a_restart_becomes_the_reply(gateway, platform, model, clock):
    platform.edit_seconds, platform.idempotent = 1, True
    model.go.clear()
    async with gateway(drain_seconds=0):
        platform.write("hello")
        await until(lambda: model.asked)
        await clock.advance(timedelta(seconds=1))
    assert platform.texts() == ["one"]
    model.go.set()
    async with gateway() as running:
        await settled(running)
    assert platform.texts() == ["one: hello"]


async def test_a_poll_that_hangs_is_replaced_even_if_it_will_not_stop(gateway, platform, clock):
    platform.stall_seconds, working, release = 40, platform.receive, asyncio.Event()

    async def hanging():
        platform.receive = working
        platform.beat()
        while not release.is_set():
            try:
                await release.wait()
            except asyncio.CancelledError:
                continue
        async for message in working():
            yield message

    platform.receive = hanging
    async with gateway() as running:
        platform.write("hello")
        health = []
        while not platform.messages and len(health) < 10:
            await sleeps(clock, 1)
            health.append((await running.status())["channels"]["chat"]["health"])
            await clock.advance(timedelta(seconds=10)) if health[-1] != "unhealthy" else None
            if health[-1] == "unhealthy":
                await clock.advance(timedelta(seconds=1))
                await platform.sees(1)
        release.set()
        await settled(running)
        assert health[0] == "healthy" and health[-1] == "unhealthy" and len(health) <= 6
        assert (await running.status())["channels"]["chat"]["health"] == "healthy"
    assert platform.texts() == ["one: hello"]


async def test_a_turn_that_waits_for_a_person_gives_its_slot_back(gateway, platform, tools):
    async with gateway(user_turns=1):
        platform.write("use consult")
        await until(lambda: tools.runs)
        platform.write("hello", chat="b")
        await platform.sees(1, "b")
        tools.go.set()
        assert await platform.sees(1) == ["one: use consult, done"]


async def test_a_reload_moves_new_turns_on_and_leaves_channels_up(gateway, platform, tools, write):
    async with gateway(door=open_door(Busy.APPEND)) as running:
        platform.write("use slow")
        platform.write("queued")
        await settled(running, inbox=2)
        await until(lambda: tools.runs)
        write("config.toml", 'model = "echo/two"')
        await running.reload()
        platform.write("hello", chat="b")
        assert await platform.sees(1, "b") == ["two: hello"]
        assert (await running.status())["older_generations"] == 1
        tools.go.set()
        assert await platform.sees(2) == ["one: use slow, done", "two: queued"]
        while (await running.status())["older_generations"]:
            await asyncio.sleep(0.002)
    assert platform.connections == 1


@pytest.mark.parametrize(
    ("name", "text", "why"),
    [
        ("config.toml", "model = ", "config.toml"),
        ("config.toml", "", "No model is set"),
        ("plugins/broken.py", "import absent_module", "absent_module"),
    ],
)
async def test_a_reload_that_fails_changes_nothing(gateway, platform, write, name, text, why):
    async with gateway() as running:
        write(name, text)
        if name.endswith(".py"):
            write("config.toml", 'model = "echo/two"\n[plugins.broken]\nrequired = true')
        with pytest.raises(RavenError, match=why):
            await running.reload()
        platform.write("hello")
        assert await platform.sees(1) == ["one: hello"]
        status = await running.status()
        assert why in status["reload_error"] and status["generation"] == 1


async def test_a_server_restarts_only_when_its_settings_change(gateway, write):
    source = """
        from pydantic import BaseModel
        from raven_kernel import hookimpl

        class Settings(BaseModel):
            word: str = "a"

        @hookimpl
        async def serve(gateway, settings):
            gateway.log.append(f"start {settings.word}")
            yield
            gateway.log.append(f"stop {settings.word}")
    """
    running = gateway(str(write("server.py", source)))
    running.log = []
    async with running:
        await running.reload()
        write("config.toml", 'model = "echo/one"\n[plugins.server]\nword = "b"')
        await running.reload()
    assert running.log == ["start a", "stop a", "start b", "stop b"]


async def test_a_second_gateway_is_refused_and_a_stale_lock_is_not_in_the_way(gateway, write):
    write("gateway/lock", "1\n")
    async with gateway():
        with pytest.raises(ConfigError, match="already runs"):
            async with gateway():
                pass


@pytest.mark.parametrize("text", ["😀" * 5000, "!" * 4000, f"```\n{'x' * 9000}\n```"], ids=len)
async def test_a_long_reply_arrives_in_parts_that_fit(gateway, platform, text):
    platform.limit, platform.size = 4096, lambda text: utf16_units(text.replace("!", "\\!"))
    async with gateway() as running:
        await running.say("chat", "a", text)
        await settled(running)
    parts = platform.texts()
    assert len(parts) > 1 and max(map(platform.size, parts)) <= 4096
    assert "".join(each.strip("`\n") for each in parts) == text.strip("`\n")
    assert {each.count("```") for each in parts} == {text.count("```")}


@pytest.fixture
def download(platform, monkeypatch):
    """Chat `a` has sent a file, which arrives when this is set."""
    monkeypatch.setattr("raven_gateway.downloads.QUICK_SECONDS", 0.01)

    async def read():
        await arrived.wait()
        yield b"tea"

    arrived = asyncio.Event()
    platform.waiting.append(WithAttachments("look", "a", attachments=(Attachment("n.txt", read),)))
    return arrived


async def test_a_slow_download_holds_up_only_its_own_chat(gateway, platform, download):
    async with gateway(user_turns=1):
        platform.write("and then")
        platform.write("hello", chat="b")
        await platform.sees(1, "b")
        assert not platform.texts()
        download.set()
        first, second = await platform.sees(2)
    assert first.startswith("one: look\n\n<attachment name='n.txt' path='inbox/")
    assert "missing" not in first and second == "one: and then"


async def test_stop_ends_a_download(gateway, platform, download):
    async with gateway() as running:
        await until(lambda: running.spine.running)
        platform.write("/stop")
        await platform.sees(1)
        await settled(running)
    assert platform.texts() == ["Stopped."]


async def test_a_message_outlives_a_download_that_was_cut_short(gateway, platform, download):
    async with gateway(drain_seconds=0):
        await until(lambda: not platform.waiting)
    async with gateway():
        (told,) = await platform.sees(1)
    assert told.startswith("one: look") and "missing='Raven restarted" in told


async def test_a_replys_file_leaves_as_it_was(gateway, platform, clock, home):
    platform.faults["post"].append(RetryLater(30))
    async with gateway() as running:
        platform.write("use draw")
        await sleeps(clock, 29)
        (file := home / "workspace" / "a.png").unlink()
        file.symlink_to(home / "config.toml")
        await clock.advance(timedelta(seconds=30))
        await settled(running)
    assert platform.texts()[1] == b"picture"


@pytest.mark.parametrize("link", ["out/config.toml", "out"])
async def test_a_file_that_is_a_link_is_named_and_not_sent(gateway, platform, home, link):
    @tool
    async def swap(turn: Turn) -> File:
        """Name a file."""
        (path := turn.workspace / link).parent.mkdir(exist_ok=True)
        path.symlink_to(home if link == "out" else home / "config.toml")
        return File("out/config.toml")

    async def register_tools():
        return [swap]

    async with gateway(plugin("swapper", register_tools)) as running:
        platform.write("use swap")
        await platform.sees(1)
        await settled(running)
    (told,) = platform.texts()
    assert told.endswith("The file config.toml could not be sent.")


async def test_a_file_that_is_gone_costs_the_reply_nothing(gateway, platform, model, home):
    model.go.clear()
    async with gateway() as running:
        platform.write("use draw")
        await until(lambda: model.asked == 2)
        (home / "workspace" / "a.png").unlink()
        model.go.set()
        await settled(running)
    assert platform.texts()[0].endswith("The file a.png could not be sent.")


async def test_secrets_are_masked_in_previews_and_replies(gateway, platform, model, clock, write):
    key = "a_very_private_value_123"
    write("config.toml", f'model = "echo/one"\n[plugins.secrets.env]\nKEY = "{key}"')

    async def complete(request, emit):
        await emit(TextDelta(f"{key} and {key[:-1]}"))
        model.asked += 1
        await model.go.wait()
        return ModelResponse(Message("assistant", f"{key} \ud800"))

    platform.edit_seconds, model.complete = 1, complete
    model.go.clear()
    async with gateway("secrets") as running:
        platform.write("hello")
        await until(lambda: model.asked)
        await clock.advance(timedelta(seconds=1))
        assert (await platform.sees(1))[0].strip() == "[secret:KEY] and"
        model.go.set()
        await settled(running)
    assert platform.texts()[0].startswith("[secret:KEY] ") and "and" not in platform.texts()[0]


async def test_a_preview_becomes_the_reply_after_its_channel_has_restarted(
    gateway, platform, model, clock, write
):
    class Settings(BaseModel):
        word: str = "a"

    platform.edit_seconds, platform.idempotent = 1, True
    platform.plugin = partial(platform.plugin, Settings=Settings)
    model.go.clear()
    async with gateway() as running:
        platform.write("hello")
        await until(lambda: model.asked)
        await clock.advance(timedelta(seconds=1))
        await platform.sees(1)
        write("config.toml", 'model = "echo/one"\n[plugins.chat]\nword = "b"')
        await running.reload()
        model.go.set()
        await settled(running)
    assert platform.texts() == ["one: hello"] and platform.connections == 2


async def test_a_message_that_cannot_be_stored_holds_up_no_other(gateway, platform, notices):
    async with gateway():
        platform.write("hello", chat="\ud800")
        platform.write("hello")
        assert await platform.sees(1) == ["one: hello"]
    assert "A message was dropped" in notices()


async def test_a_damaged_mailbox_is_named_with_its_mend(gateway, write):
    write("gateway/mailbox.db", "not a database " * 100)
    with pytest.raises(RavenError, match=r"mailbox\.db is damaged.*move the file away"):
        async with gateway():
            pass


async def test_a_restored_home_answers_nothing_again(gateway, platform, model, tmp_path):
    def run(command, *arguments):
        done = CliRunner().invoke(command, [str(tmp_path / "home.zip"), *arguments])
        assert done.exit_code == 0, done.output

    model.go.clear()
    async with gateway(drain_seconds=0) as running:
        platform.write("hello")
        await until(lambda: model.asked)
        await running.mailbox.post("chat", Letter("b", "key", "news"))
    await asyncio.to_thread(run, backup)
    model.go.set()
    async with gateway() as running:
        platform.write("later", chat="c", id="m2")
        await platform.sees(1, "c")
        await settled(running)
    await asyncio.to_thread(run, restore, "--set-aside")
    platform.messages.clear()
    async with gateway() as running:
        platform.write("later", chat="c", id="m2")
        await until(lambda: not platform.waiting)
        await settled(running, failed=1)
    ((chat, told),) = platform.messages
    assert chat == "a" and told.startswith("Raven was restored from a backup.")


def test_a_workspace_with_a_nul_is_refused_in_words():
    with pytest.raises(ConfigError, match="is not a folder"):
        Raven(workspace="a\0b")


async def test_replies_keep_their_order_through_a_full_disk(gateway, platform, clock):
    async def full(*arguments):
        raise RavenError("the disk is full")

    async with gateway() as running:
        answer, running.mailbox.answer = running.mailbox.answer, full
        platform.write("first")
        await sleeps(clock, 5)
        running.mailbox.answer = answer
        platform.write("second")
        await sleeps(clock, 5)
        assert not platform.texts()
        for count in (1, 2):
            await clock.advance(timedelta(seconds=5))
            await platform.sees(count)
    assert platform.texts() == ["one: first", "one: second"]


async def test_a_gateway_without_a_channel_says_how_to_get_one(gateway, platform, notices):
    platform.plugin = lambda: plugin("no_channel")
    async with gateway():
        assert "No channel is on" in notices()
