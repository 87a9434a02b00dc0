"""Old traces go by themselves, and those that are needed stay."""

import asyncio
import os
from datetime import timedelta
from pathlib import Path

import pytest

from raven_kernel.testing import ScriptedModel, say
from raven_tracing import Folder
from support.endpoint import says


@pytest.fixture
def run(make_raven, clock):
    async def run(session, text="Hi.", days=0, **settings):
        clock.time += timedelta(days)
        settings = {f"plugins.tracing.{name}": value for name, value in settings.items()}
        async with make_raven(ScriptedModel(say(text)), settings=settings) as raven:
            reply = await raven.run("Go.", session=session)
        assert reply.text == text
        return reply

    return run


@pytest.fixture
def kept(home):
    return lambda: {each.turn.session for each in Folder(home).search(Folder(home).files())}


async def test_old_files_and_their_folders_go_unless_pinned(run, kept, home):
    await run("old")
    folder = Folder(home)
    folder.pin(pinned := folder.find((await run("pinned", days=1)).trace))
    await run("recent", days=10)
    await run("new", days=25)
    assert kept() == {"pinned", "recent", "new"}
    assert len(list((home / "logs" / "traces").glob("2*"))) == 3
    folder.unpin(pinned.id)
    await run("new", days=1)
    assert kept() == {"recent", "new"}


async def test_the_oldest_go_first_when_there_is_too_much(run, kept, home):
    folder = Folder(home)
    folder.pin(folder.find((await run("pinned", "x" * 500_000)).trace))
    for name in "abcd":
        await run(name, name * 100_000, days=0.3)
    await run("e", days=0.3, keep_megabytes=0.5)
    assert kept() == {"pinned", "c", "d", "e"}


async def test_it_happens_once_an_hour_also_in_one_long_process(make_raven, clock, kept):
    settings = {"plugins.tracing.keep_megabytes": 0.0001}
    async with make_raven(ScriptedModel(*map(say, "abc")), settings=settings) as raven:
        await raven.run("Go.", session="a")
        clock.time += timedelta(minutes=59)
        await raven.run("Go.", session="b")
        assert kept() == {"a", "b"}
        clock.time += timedelta(minutes=2)
        await raven.run("Go.", session="c")
        while kept() & {"a", "b"}:
            await asyncio.sleep(0.01)


async def test_a_running_turn_keeps_its_file_however_old(make_raven, run, home):
    asked, go_on = asyncio.Event(), asyncio.Event()

    async def slowly(request):
        asked.set()
        await go_on.wait()
        return say("At last.")

    async with make_raven(ScriptedModel(slowly)) as raven:
        waiting = raven.submit(raven.request("Go.", session="slow"))
        await asked.wait()
        await run("other", days=40, keep_megabytes=0.0001)
        go_on.set()
        trace = Folder(home).find((await waiting).trace)
    assert trace.end and trace.refs() <= trace.payloads.data.keys()
    await run("other", days=1)
    assert not trace.file.exists()


async def test_a_file_that_will_not_go_is_told_and_stops_nothing(
    run, kept, home, notices, monkeypatch
):
    await run("stuck")
    [stuck] = Folder(home).files()
    await run("old", days=1)
    unlink = Path.unlink

    def refuse(path, **options):
        if path == stuck:
            raise PermissionError(13, "Permission denied")
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", refuse)
    await run("new", days=40)
    assert kept() == {"stuck", "new"}
    assert notices().count("old traces could not be removed") == 1


def test_a_one_shot_reclaims_and_loads_the_means_only_when_it_is_due(cli, endpoint, home, write):
    endpoint.always = says("Done.")
    old = write("logs/traces/2020-01-01/a.1.jsonl", "{}")
    verbose = os.environ | {"PYTHONVERBOSE": "1"}
    assert "raven_tracing.retention" in cli("run", "Go.", env=verbose).stderr
    assert not old.parent.exists()
    loaded = cli("run", "Go.", env=verbose).stderr
    assert not any(name in loaded for name in ("raven_tracing.retention", "genai_prices"))
