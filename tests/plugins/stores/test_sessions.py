import asyncio
import json
import os
import random
import stat
import subprocess
import sys

import pytest

from raven_kernel import SESSIONS, Message, Origin, RavenError
from raven_kernel.testing import ScriptedModel, call, say
from support.checks import assert_valid_chat, assert_valid_history, wait_for
from support.endpoint import calls, part, says


@pytest.fixture
def talk(make_raven):
    """One turn in a new Raven. Gives the texts that the model saw."""

    async def talk(text, session="s", *steps):
        async with make_raven(model := ScriptedModel(*steps, say(f"re {text}"))) as raven:
            reply = await raven.run(text, session=session)
        assert reply.error is None
        assert_valid_history(model.requests[-1].messages)
        return [each.text for each in model.requests[-1].messages]

    return talk


def only_file(home):
    (file,) = (home / "sessions").glob("*.jsonl")
    return file


async def test_similar_names_are_separate_sessions_listed_as_given(talk, cli, home):
    names = ["tg:a_b", "tg:a:b", "tg/a:b", "tg_a:b", "TG:A_B", "../../up", "会话", "n" * 500]
    for name in names:
        await talk(f"in {name}", name)
    for name in names:
        assert await talk("again", name) == [f"in {name}", f"re in {name}", "again"]
    listed = json.loads(cli("sessions", "list", "--json").stdout)
    assert sorted(row["name"] for row in listed) == sorted(names)
    assert len(list((home / "sessions").glob("*.jsonl"))) == len(names)


async def test_files_are_private_versioned_and_only_appended_to(talk, home):
    previous = os.umask(0)
    try:
        await talk("one")
    finally:
        os.umask(previous)
    file = only_file(home)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (home, file.parent, file)]
    assert modes == [0o700, 0o700, 0o600]
    before = file.read_bytes()
    assert json.loads(before.splitlines()[0])["version"] == 1
    await talk("two")
    assert file.read_bytes().startswith(before)


async def test_a_torn_line_costs_only_itself(talk, home, notices):
    for number in range(5):
        await talk(f"m{number}")
    with only_file(home).open("ab") as file:
        file.write('{"type":"message","role":"user","text":"半'.encode()[:-1])
    seen = await talk("after")
    assert len(seen) == 11
    assert "Skipped 1 damaged line" in notices()
    assert await talk("later") == [*seen, "re after", "later"]


@pytest.mark.parametrize("seed", range(15))
async def test_a_file_cut_or_damaged_anywhere_still_gives_a_valid_history(talk, home, seed):
    dice = random.Random(seed)
    for number in range(3):
        await talk(f"m{number}", "s", [call("read_file", path=f"gone{n}") for n in range(3)])
    lines = only_file(home).read_bytes().splitlines(keepends=True)
    for index in dice.sample(range(len(lines)), 3):
        lines[index] = dice.choice([b"\0\0\0\n", b"[]\n", b'{"type":"message"}\n', b""])
    content = b"".join(lines)
    only_file(home).write_bytes(content[: dice.randrange(len(content))])
    seen = await talk("after")
    assert await talk("later") == [*seen, "re after", "later"]


async def test_a_file_saved_again_by_an_editor_is_whole(talk, home, notices, cli):
    await talk("one")
    file = only_file(home)
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip())
    assert await talk("two") == ["one", "re one", "two"]
    assert await talk("three") == ["one", "re one", "two", "re two", "three"]
    assert notices() == ""


async def test_a_torn_header_is_written_again(talk, home, cli):
    await talk("one")
    os.truncate(only_file(home), 20)
    await talk("two")
    assert [row["name"] for row in json.loads(cli("sessions", "list", "--json").stdout)] == ["s"]


async def test_a_newer_format_is_refused_and_left_alone(talk, make_raven, home):
    await talk("one")
    file = only_file(home)
    file.write_text(content := file.read_text().replace('"version": 1', '"version": 2'))
    async with make_raven(ScriptedModel()) as raven:
        assert "newer Raven" in (await raven.run("two", session="s")).error
    assert file.read_text() == content


async def test_a_running_raven_follows_other_writers_and_deletions(talk, make_raven, home):
    model = ScriptedModel(say("a"), say("b"), say("c"))
    async with make_raven(model) as raven:
        await raven.run("one", session="s")
        await talk("two")
        await raven.run("three", session="s")
        only_file(home).unlink()
        await raven.run("four", session="s")
    assert [[each.text for each in request.messages] for request in model.requests[1:]] == [
        ["one", "a", "two", "re two", "three"],
        ["four"],
    ]


async def test_the_newest_session_is_known_for_each_workspace(make_raven, workspace, tmp_path):
    async with make_raven(ScriptedModel(*[say("ok")] * 5)) as raven:
        store = raven.service(SESSIONS)
        assert await store.newest(workspace) is None
        for name, folder in [("a", workspace), ("b", workspace), ("a", workspace), ("c", tmp_path)]:
            await raven.run("x", session=name, workspace=folder)
        await raven.run("x", session="job", origin=Origin.CRON)
        assert [await store.newest(folder) for folder in (workspace, tmp_path)] == ["a", "c"]


@pytest.mark.parametrize("left", [b"", b"\0" * 80, b"half-of-one.12\0\0", b"\xff" * 80])
async def test_a_damaged_mark_still_gives_the_newest_session(make_raven, workspace, home, left):
    async with make_raven(ScriptedModel("ok")) as raven:
        await raven.run("x", session="a")
        (mark,) = home.glob("sessions/newest/*")
        mark.write_bytes(left)
        assert await raven.service(SESSIONS).newest(workspace) == "a"


async def test_without_the_plugin_a_session_lasts_as_long_as_its_raven(make_raven, home):
    async with make_raven(
        model := ScriptedModel(say("a"), say("b")), without=["sessions"]
    ) as raven:
        await raven.run("one", session="s")
        await raven.run("two", session="s")
    assert [each.text for each in model.requests[1].messages] == ["one", "a", "two"]
    assert not (home / "sessions").exists()


def test_after_kill_9_the_finished_call_is_kept_and_nothing_runs_again(cli, endpoint, workspace):
    first = part("exec", {"command": "echo once >> log; echo first"}, "call_1", 0)
    second = part("exec", {"command": "echo twice >> log; touch started; sleep 60"}, "call_2", 1)
    endpoint.will(calls(first, second), says("ok"))
    with cli.start("run", "--mode", "full", "-s", "s", "do both") as process:
        wait_for((workspace / "started").exists)
        process.kill()
    # The lock died with its process, so no stale one can name a stranger or block this run.
    assert cli("run", "--mode", "full", "-s", "s", "go on").stdout == "ok\n"
    request = endpoint.requests[1]
    assert_valid_chat(request.messages)
    assert request.messages[1]["content"].startswith("do both")
    assert request.results == ["first\n", "The call was interrupted and may have partly run."]
    assert (workspace / "log").read_text() == "once\ntwice\n"


def test_four_one_shots_at_once_take_turns_on_one_session(cli, endpoint, home):
    def answer(request):
        reply = says("re " + request.messages[-1]["content"].split()[0])
        reply.delay = 0.2
        return reply

    endpoint.always = answer
    processes = [cli.start("run", "-s", "s", f"m{number}") for number in range(4)]
    assert [each.communicate()[0] for each in processes] == [f"re m{n}\n" for n in range(4)]
    assert [len(request.messages) for request in endpoint.requests] == [2, 4, 6, 8]
    _, *records = map(json.loads, only_file(home).read_text().splitlines())
    assert [f"re {each['text']}" for each in records[::2]] == [
        each["text"] for each in records[1::2]
    ]


def test_a_full_disk_fails_the_turn_clearly_and_loses_nothing_stored(cli, endpoint, home):
    endpoint.always = says("ok")
    cli("run", "-s", "s", "first")
    limit = only_file(home).stat().st_size + 50
    script = (
        "import os, resource, sys;"
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}));"
        "os.execv(sys.argv[1], sys.argv[1:])"
    )
    command = [sys.executable, "-B", "-c", script, cli.program, "run", "-s", "s", "second"]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(command, input="", capture_output=True, text=True, env=environment)
    assert (done.returncode, "Cannot write to" in done.stderr) == (1, True)
    assert cli("run", "-s", "s", "third").stdout == "ok\n"
    assert len(endpoint.requests[-1].messages) == 4


async def test_a_created_session_is_whole_private_and_never_replaces_one(
    make_raven, talk, workspace, home
):
    history = [Message("user", "one"), Message("assistant", "re one")]
    async with make_raven() as raven:
        tries = [raven.service(SESSIONS).create("s", workspace, history) for _ in range(5)]
        outcomes = await asyncio.gather(*tries, return_exceptions=True)
    assert sorted(map(str, outcomes)) == ["None", *["There is already a session 's'."] * 4]
    assert stat.S_IMODE(only_file(home).stat().st_mode) == 0o600
    assert not list(home.glob("sessions/.*"))
    assert await talk("two") == ["one", "re one", "two"]


async def test_continue_passes_over_a_deleted_session_and_its_namesake(
    make_raven, workspace, tmp_path
):
    async with make_raven(ScriptedModel(*[say("ok")] * 3)) as raven:
        store = raven.service(SESSIONS)
        for name in ("a", "b"):
            await raven.run("x", session=name)
        assert [await store.delete("b"), await store.delete("b")] == [True, False]
        await raven.run("x", session="b", workspace=tmp_path)
        assert await store.newest(workspace) == "a"
        await store.delete("a")
        assert await store.newest(workspace) is None


async def test_a_turn_that_waited_for_a_deleted_file_is_stored(make_raven, talk, home, notices):
    import portalocker

    await talk("one")
    async with make_raven(ScriptedModel(say("re two"))) as raven:
        with only_file(home).open("rb") as held:
            portalocker.lock(held, portalocker.LOCK_EX)
            with pytest.raises(RavenError, match="is in use"):
                await raven.delete_session("s")
            waiter = asyncio.create_task(raven.run("two", session="s"))
            await asyncio.to_thread(wait_for, lambda: "Waiting" in notices())
            only_file(home).unlink()
        await waiter
    assert await talk("three") == ["two", "re two", "three"]
