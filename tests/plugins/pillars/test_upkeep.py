import asyncio
import json
import threading
import time
from types import SimpleNamespace

import pytest

from raven_kernel import REHEARSAL, Message, ModelError, Origin, RavenError, hookimpl
from raven_kernel.testing import say
from raven_upkeep import UPKEEP
from support.endpoint import refusal, says

CHORES = """
from raven_kernel import Message, hookimpl
from raven_upkeep import UPKEEP

requires = ["upkeep"]

async def job(turn):
    if not (todo := turn.raven.home / "todo").exists():
        return False
    request = await turn.raven.models.request("chore", turn, messages=(Message("user", "chore"),))
    await turn.raven.models.ask(request, turn)
    todo.unlink()
    return False

@hookimpl
async def register_tools(raven):
    raven.service(UPKEEP).add("chores", job)
"""


def eventually(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("It never happened.")


def use(raven, job, **settings):
    async def register(raven):
        raven.service(UPKEEP).add("chores", job)

    plugin = SimpleNamespace(name="chores", requires=["upkeep"], register_tools=hookimpl(register))
    raven.use("upkeep", **settings).use(plugin)


def start(raven):
    async def begin():
        raven.app.service(UPKEEP).start()
        await asyncio.sleep(0.05)

    assert raven.app
    raven.wait(begin())


def run(raven):
    return raven.wait(raven.app.service(UPKEEP).run())


def turn(raven, **fields):
    raven.run("Hello", "Hi.", **fields)
    raven.wait(asyncio.sleep(0.05))


async def ask(batch):
    models = batch.raven.models
    await models.ask(await models.request("chore", batch, messages=(Message("user", "x"),)), batch)
    return False


@pytest.fixture
def batches(raven):
    """The turns that a job of three batches has been given."""
    seen = []

    async def job(batch):
        seen.append(batch)
        return len(seen) < 3

    use(raven, job)
    return seen


def test_jobs_run_beside_a_turn_and_then_on_the_clock(raven, batches):
    turn(raven)
    assert [each.request.origin for each in batches] == [Origin.UPKEEP] * 3
    start(raven)
    raven.advance(minutes=2)
    assert len(batches) == 6


def test_only_a_users_real_turn_starts_them(raven, batches):
    raven.call_tool("no_such_tool")
    turn(raven, ephemeral=True)
    turn(raven, origin=Origin.CRON)
    raven.services[REHEARSAL] = True
    raven.restart()
    turn(raven)
    assert (run(raven), batches) == ([], [])


def test_one_raven_at_a_time_has_a_job_and_neither_answer_nor_exit_waits(raven):
    entered = []

    async def job(batch):
        entered.append(batch)
        await asyncio.Event().wait()

    use(raven, job)
    turn(raven)
    raven.model.steps.append("Hi.")
    assert raven.wait(raven.another().run("Hello")).text == "Hi."
    raven.restart()
    assert len(entered) == 1


def test_a_failure_backs_off_across_restarts_and_is_told_once(raven):
    tries = []

    async def job(batch):
        tries.append(batch)
        raise RavenError("no luck")

    use(raven, job)
    for minutes, expected in [(0, 1), (0, 1), (1, 2), (3, 2), (1, 3)]:
        raven.advance(minutes=minutes)
        turn(raven)
        raven.restart()
        assert len(tries) == expected
    assert sum("no luck" in getattr(event, "text", "") for event in raven.events) == 1
    assert [(each.status, each.reason) for each in run(raven)] == [("failed", "no luck")]


@pytest.mark.parametrize("content", ["", "[]", '{"format": 1, "failures": "many"}'])
def test_a_damaged_record_is_begun_again(raven, batches, content):
    (folder := raven.home / "cache/upkeep").mkdir(parents=True)
    (folder / "job-chores.json").write_text(content)
    turn(raven)
    assert len(batches) == 3


def test_a_cap_is_no_fault_but_a_vendors_bill_is(raven):
    use(raven, ask)
    raven.model.steps.append(ModelError("billing", "no credit"))
    assert run(raven)[0].status == "failed"
    raven.use("token_wise", max_tokens_per_day=1)
    raven.strict = False
    assert run(raven)[0].status == "capped"


def test_a_person_takes_a_one_at_a_time_model_from_a_job(raven):
    cancelled = []

    async def slow(request):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(request.purpose)
        return say("")

    use(raven, ask, one_at_a_time=["scripted"])
    turn(raven)
    assert [each.purpose for each in raven.model.requests] == ["main"]
    raven.model.steps.append(slow)
    start(raven)
    turn(raven)
    assert cancelled == ["chore"]


@pytest.fixture
def todo(write):
    write("plugins/chores.py", CHORES)
    return write("todo", "")


def chores(endpoint):
    return [each for each in endpoint.requests if each.messages[-1]["content"] == "chore"]


def test_one_shots_pay_for_one_cut_call_and_then_hand_the_work_over(cli, endpoint, todo):
    asked, go_on = threading.Event(), threading.Event()

    def answer(request):
        if request in chores(endpoint):
            asked.set()
            go_on.wait(60)
        else:
            asked.wait(60)
        return says("Hi.")

    endpoint.always = answer
    try:
        for _ in range(2):
            done = cli("run", "--set", "api_key=sk-only-here", "-m", "openai/other", "Hello")
            assert (done.stdout, done.stderr) == ("Hi.\n", "")
        eventually(lambda: len(chores(endpoint)) == 2)
        assert todo.exists()
    finally:
        go_on.set()
    eventually(lambda: not todo.exists())
    [_, handed] = chores(endpoint)
    assert handed.body["model"] == "other"
    assert handed.headers["authorization"] == "Bearer sk-only-here"


def test_a_one_at_a_time_model_is_asked_only_after_the_run(cli, endpoint, todo):
    endpoint.always = says("Hi.")
    cli("run", "--set", 'plugins.upkeep.one_at_a_time=["openai"]', "Hello")
    assert not chores(endpoint)
    eventually(lambda: not todo.exists())


def test_the_command_says_what_happened(cli, endpoint, todo):
    endpoint.will(refusal(401, "bad key"), says("Done."))
    failed = cli("upkeep")
    assert failed.returncode == 1
    assert "bad key" in failed.stdout
    [outcome] = json.loads(cli("upkeep", "--json").stdout)
    assert (outcome["job"], outcome["status"], outcome["model_calls"]) == ("chores", "done", 1)
    assert not todo.exists()
