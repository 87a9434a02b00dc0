"""The usage ledger, its reports and the caps."""

import asyncio
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone

import pytest
from click.testing import CliRunner

from raven_kernel import (
    REHEARSAL,
    Actor,
    Message,
    Model,
    ModelError,
    Origin,
    TextDelta,
    Turn,
    Usage,
    tool,
)
from raven_kernel.testing import ScriptedModel, call, say
from raven_prices import cost_of
from raven_token_wise.spending import SPENDING
from raven_token_wise.spending.command import usage as command
from support.endpoint import chunk, events, whole
from support.plugins import hooks, toolbox

# A call of `Billed` costs $1, and is estimated at $1: 1,000 tokens of output.
PRICE = {"input": 0, "output": 1000}
LIST_PRICE = {"input": 2, "cache_read": 0.2, "output": 10}


class Billed(ScriptedModel):
    name = "openai"

    async def complete(self, request, emit):
        return replace(await super().complete(request, emit), usage=Usage(100, 1000, 50))

    def default_model(self):
        return "openai/gpt-4o"


@tool(read_only=True)
def look() -> str:
    """Look around."""
    return "nothing"


@pytest.fixture(autouse=True)
def _in_the_past(clock):
    clock.time = datetime(2026, 1, 1, 9, tzinfo=UTC)


@pytest.fixture
def spender(make_raven):
    def make(model, *plugins, price=PRICE, settings=(), services=(), **caps):
        own = {f"plugins.token_wise.{name}": value for name, value in caps.items()}
        own |= {"price": price} if price else {}
        plugins = ("token_wise", toolbox(look), *plugins)
        return make_raven(model, *plugins, settings=own | dict(settings), services=services)

    return make


def shown(*arguments):
    return CliRunner().invoke(command, arguments, catch_exceptions=False).output


def report(*arguments):
    return json.loads(shown("--all", "--json", *arguments))


def column(group, name, *arguments):
    return {row[group]: row[name] for row in report(*arguments)[f"by_{group}"]}


def chat_answer(streamed, counts):
    if streamed:
        return events(chunk(content="a"), chunk("stop"), {"choices": [], "usage": counts}, "[DONE]")
    message = {"role": "assistant", "content": "a"}
    return whole({"choices": [{"message": message, "finish_reason": "stop"}], "usage": counts})


def messages_answer(streamed):
    counts = {"input_tokens": 2000, "cache_read_input_tokens": 8000, "output_tokens": 500}
    head = {"type": "message", "id": "m", "role": "assistant", "model": "test"}
    text = {"type": "text", "text": "a"}
    if not streamed:
        return whole(head | {"content": [text], "stop_reason": "end_turn", "usage": counts})
    start = head | {"content": [], "usage": counts | {"output_tokens": 1}}
    return events(
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": text | {"text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "a"}},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": 500},
        },
        {"type": "message_stop"},
    )


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize(
    ("provider", "sent"), [("openai", 10_000), ("openai", 2000), ("anthropic", 2000)]
)
async def test_cached_tokens_are_billed_once(spender, second_endpoint, provider, sent, streamed):
    counts = {"prompt_tokens": sent, "completion_tokens": 500}
    counts["prompt_tokens_details"] = {"cached_tokens": 8000}
    answer = chat_answer(streamed, counts) if provider == "openai" else messages_answer(streamed)
    second_endpoint.will(answer)
    settings = {"base_url": second_endpoint.url, "api_key": "k", "context_window": 100_000}
    async with spender(f"{provider}/test", price=LIST_PRICE, settings=settings) as raven:
        reply = await raven.run("Go.")
    assert (reply.text, reply.error) == ("a", None)
    total = report()["total"]
    assert (total["cost"], total["cache_hit_rate"]) == (0.0106, 0.8)


@pytest.mark.filterwarnings("ignore:.*ReadOnly. qualifier")
async def test_cached_tokens_are_billed_once_through_litellm(spender, second_endpoint):
    second_endpoint.will(messages_answer(streamed=True))
    settings = {"base_url": second_endpoint.root, "api_key": "k", "context_window": 100_000}
    async with spender("litellm/anthropic/claude-x", price=LIST_PRICE, settings=settings) as raven:
        assert (await raven.run("Go.")).text == "a"
    assert report()["total"]["cost"] == 0.0106


async def test_side_calls_fallbacks_and_subagents_are_all_entered(spender, home):
    async def before_execute_tools(turn):
        models = turn.raven.models
        asked = await models.request("curator", turn, messages=(Message("user", "Side."),))
        await models.ask(asked, turn)
        child = {"session": "child", "origin": Origin.SUBAGENT, "parent": turn.request.id}
        await turn.raven.run("Help.", **child)

    model = Billed(call("look"), "side", "child", ModelError("auth", "no"), "Sesame")
    other = {"fallbacks": [{"model": "openai/no-such-model"}]}
    async with spender(model, hooks(before_execute_tools), settings=other) as raven:
        assert (await raven.run("Sesame", session="root")).text == "Sesame"
    assert column("purpose", "calls") == {"main": 3, "curator": 1}
    assert column("origin", "calls") == {"user": 3, "subagent": 1}
    assert column("session", "calls") == {"root": 4}
    assert column("model", "cost") == {"openai/gpt-4o": 3, "openai/no-such-model": None}
    total = report()["total"]
    assert (total["cost"], total["priced_cost"], total["unpriced_calls"]) == (None, 3, 1)
    assert all(part in shown("--all") for part in ("$3.00 + 1 unpriced", "BY TOKENS", "█", "50%"))
    for file in (home / "usage").iterdir():
        assert b"Sesame" not in file.read_bytes()
        assert file.stat().st_mode & 0o077 == 0


async def test_list_prices_are_found_later_and_count_towards_a_new_cap(spender):
    async with spender(Billed("a"), price=None) as raven:
        await raven.run("Go.")
    async with spender(Billed(), price=None, max_dollars_per_day=0.02) as raven:
        assert "$0.0102 is spent" in (await raven.run("Go.")).error
    assert report()["total"]["cost"] == pytest.approx((50 * 2.5 + 50 * 1.25 + 10_000) / 1e6)


def test_a_run_without_a_cap_in_dollars_does_not_load_the_price_list():
    program = """
import asyncio, sys
from raven_kernel import Raven
from raven_kernel.testing import ScriptedModel
async def main():
    caps = {"plugins.token_wise.max_tokens_per_day": 100000}
    async with Raven(model=ScriptedModel("a"), settings=caps) as raven:
        print((await raven.run("Go.")).text, "genai_prices" in sys.modules)
asyncio.run(main())"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "a False\n"
    assert report()["total"]["uncounted_calls"] == 1


async def test_cancelled_and_broken_calls_are_counted_as_such(spender):
    began = asyncio.Event()

    class Flaky(Billed):
        async def complete(self, request, emit):
            await emit(TextDelta("word " * 40))
            if not self.steps:
                began.set()
                await asyncio.Event().wait()
            return await super().complete(request, emit)

    async with spender(Flaky(ModelError("network", "cut")), max_dollars_per_day=1.5) as raven:
        running = raven.submit(raven.request("Go.", session="s"))
        await began.wait()
        await raven.stop("s")
        assert (await running).status == "cancelled"
    total = report()["total"]
    assert (total["calls"], total["broken_calls"], total["cancelled_calls"]) == (2, 1, 1)
    assert 0.05 < total["cost"] < 0.2
    async with spender(Billed("a"), max_dollars_per_day=1.5) as raven:
        assert (await raven.run("Go.")).text == "a"


@pytest.mark.parametrize("purpose", ["main", "judge"])
@pytest.mark.parametrize("retries", [0, 9])
async def test_an_attempt_after_a_broken_one_must_fit_the_cap_too(spender, purpose, retries):
    model = Billed(*[ModelError("incomplete", "cut")] * 10)
    others = [{"model": f"openai/other-{n}"} for n in range(9)]
    settings = {"limits.retries": retries, "fallbacks": others}
    async with spender(model, max_tokens_per_day=13_000, settings=settings) as raven:
        turn, long = Turn(raven, raven.request("")), (Message("user", "字" * 5000),)
        with pytest.raises(ModelError, match="Today's cap"):
            await raven.models.ask(await raven.models.request(purpose, turn, messages=long), turn)
    assert report()["total"]["broken_calls"] == report()["total"]["calls"] == 2
    assert len(model.requests) == 2


@pytest.mark.parametrize(("price", "why"), [({"price": PRICE}, "$1.00"), ({}, "no known price")])
async def test_a_fallback_is_admitted_at_its_own_price(spender, price, why):
    model = Billed("a", ModelError("auth", "no"))
    settings = {"fallbacks": [{"model": "openai/other", **price}]}
    free = {"input": 0, "output": 0}
    async with spender(model, price=free, max_dollars_per_day=0.5, settings=settings) as raven:
        assert (await raven.run("Go.")).text == "a"
        reply = await raven.run("Go.", origin=Origin.CRON)
    assert (reply.error_kind, len(model.requests)) == ("cap", 2)
    assert why in reply.error


async def test_a_call_is_weighed_and_entered_as_it_is_cut(spender):
    small = {"plugins.curator.budget_tokens": 6000, "plugins.curator.steps": 0}
    async with spender(Billed(*"a" * 20), settings=small) as raven:
        for _ in range(20):
            await raven.run("字" * 1000, session="s")
    before = report()["total"]["input_tokens"]
    model = Billed(ModelError("incomplete", "cut"), "b")
    async with spender(model, max_tokens_per_turn=18_000, settings=small) as raven:
        assert (await raven.run("Go.", session="s")).text == "b"
    assert report()["total"]["input_tokens"] - before < 9000
    async with spender(Billed(), max_tokens_per_turn=3000, settings=small) as raven:
        assert (await raven.run("Go.", session="s")).error_kind == "cap"


@pytest.mark.parametrize("prefix", ["", "litellm/"])
def test_the_way_to_a_vendor_does_not_change_its_price(prefix, monkeypatch):
    def cost(name):
        return cost_of(Model(model=prefix + name), Usage(1_000_000))

    assert (cost("openai/gpt-4o"), cost("ollama/gpt-4o")) == (2.5, None)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1")
    assert cost("openai/gpt-4o") is None


async def test_a_turn_stops_before_its_cap_and_can_be_taken_up(spender, notices):
    model = Billed(call("look"), call("look"), "done")
    async with spender(model, max_dollars_per_turn=2.4) as raven:
        request = raven.request("Go.", session="s")
        reply = await raven.submit(request)
    assert (reply.status, reply.error_kind, len(model.requests)) == ("failed", "cap", 2)
    for part in ("$2.40", "$2.00 is spent", "next message", "max_dollars_per_turn"):
        assert part in reply.error
    assert notices().count("Calls stop at the cap") == 1
    async with spender(model, max_dollars_per_turn=3) as raven:
        assert (await raven.submit(request)).text == "done"
    assert [each.role for each in model.requests[-1].messages].count("tool") == 2


async def test_a_day_is_the_users_and_outlasts_a_deleted_session(spender, clock, home):
    clock.time = datetime(2026, 1, 1, 23, tzinfo=timezone(timedelta(hours=8)))
    async with spender(Billed("a", "b"), max_dollars_per_day=1) as raven:
        await raven.run("Go.", session="private-matter")
        assert await raven.delete_session("private-matter")
        assert "midnight" in (await raven.run("Go.")).error
        assert column("session", "cost") == {None: 1}
        clock.time += timedelta(hours=1)
        assert (await raven.run("Go.", session="unkept", ephemeral=True)).text == "b"
    assert column("day", "cost") == {"2026-01-01": 1, "2026-01-02": 1}
    assert column("session", "cost") == {None: 2}
    stored = (home / "usage/ledger.db").read_bytes()
    assert b"private-matter" not in stored
    assert b"unkept" not in stored


async def test_background_work_stops_first_and_a_persons_subagent_does_not(spender, notices):
    async with spender(Billed(*"abc"), max_dollars_per_day=3, background_share=0.5) as raven:
        cron = await raven.run("Go.", origin=Origin.CRON)
        assert (
            "Background work stops at $1.50" in (await raven.run("Go.", origin=Origin.CRON)).error
        )
        assert "Background work stops" in notices()
        mine = await raven.run("Go.")
    async with spender(Billed("c"), max_dollars_per_day=3, background_share=0.5) as raven:
        assert (await raven.run("Go.", origin=Origin.SUBAGENT, parent=cron.trace)).error
        assert (await raven.run("Go.", origin=Origin.SUBAGENT, parent=mine.trace)).text == "c"


@pytest.mark.parametrize("scope", ["turn", "session"])
async def test_a_subagent_draws_on_its_roots_caps(spender, scope):
    async with spender(Billed(*"abc"), **{f"max_dollars_per_{scope}": 2}) as raven:
        root = await raven.run("Go.")
        child = await raven.run("Go.", origin=Origin.SUBAGENT, parent=root.trace)
        grandchild = await raven.run("Go.", origin=Origin.SUBAGENT, parent=child.trace)
        assert (child.text, grandchild.error_kind) == ("b", "cap")
        assert (await raven.run("Go.")).text == "c"


async def test_a_call_under_way_holds_its_share(spender):
    began, go = asyncio.Event(), asyncio.Event()

    async def slow(request):
        began.set()
        await go.wait()
        return say("a")

    async with spender(Billed(slow), max_dollars_per_day=1.5) as raven:
        first = raven.submit(raven.request("Go."))
        await began.wait()
        assert "under way may take another $1.00" in (await raven.run("Go.")).error
        go.set()
        assert (await first).text == "a"


def test_processes_share_a_cap_and_a_dry_run_is_not_refused(cli, endpoint, write):
    write(
        "config.toml",
        "price = {input = 0, output = 1000}\n[plugins.token_wise]\nmax_dollars_per_day = 2",
    )
    counts = {"prompt_tokens": 10, "completion_tokens": 1000}
    endpoint.always = replace(chat_answer(True, counts), delay=0.3)
    running = [cli.start("run", "Go now.") for _ in range(4)]
    errors = [each.communicate()[1] for each in running]
    assert (len(endpoint.requests), sum("was not called" in each for each in errors)) == (2, 2)
    assert json.loads(cli("run", "--dry-run", "Go now.").stdout)["messages"]
    assert cli("prompt").returncode == 0
    assert "Today's cap: $2.00 of $2.00 (100%)" in cli("usage").stdout


async def test_an_unpriced_model_does_not_pass_for_free(spender, notices):
    own = {"price": None, "settings": {"base_url": "http://127.0.0.1:1"}}
    async with spender(Billed("a"), max_dollars_per_day=5, **own) as raven:
        assert (await raven.run("Go.")).text == "a"
        assert notices().count("has no known price") == 1
        assert "has no known price" in (await raven.run("Go.", origin=Origin.CRON)).error
    async with spender(Billed(), max_tokens_per_day=2000, **own) as raven:
        assert "1,100 tokens is spent" in (await raven.run("Go.")).error


async def test_a_free_model_goes_on_when_the_dollars_are_gone(spender):
    async with spender(Billed("a")) as raven:
        await raven.run("Go.")
    async with spender(
        Billed("b"), price={"input": 0, "output": 0}, max_dollars_per_day=0.5
    ) as raven:
        assert (await raven.run("Go.")).text == "b"


async def test_a_damaged_ledger_lifts_no_cap_and_loses_no_call(spender, write, notices):
    file = write("usage/ledger.db", "not a database " * 100)
    async with spender(Billed(), max_dollars_per_day=5) as raven:
        assert "caps cannot be checked" in (await raven.run("Go.")).error
    async with spender(Billed("a", "b")) as raven:
        assert (await raven.run("Go.")).text == "a"
        assert "ledger.db cannot be used" in notices()
        file.unlink()
        await raven.run("Go.")
    assert report()["total"]["calls"] == 2
    with closing(sqlite3.connect(file)) as db:
        db.execute("PRAGMA user_version = 2")
    async with spender(Billed(), max_dollars_per_day=5) as raven:
        assert "needs a newer Raven" in (await raven.run("Go.")).error


async def test_a_cap_holds_when_the_plugin_is_shown_no_more_events(spender, monkeypatch):
    async def broken(event, turn):
        raise ValueError("a slip")

    model = Billed(*(call("look") for _ in range(5)))
    async with spender(model, max_dollars_per_turn=1.0001) as raven:
        with monkeypatch.context() as patch:
            patch.setattr(raven.service(SPENDING), "see", broken)
            assert (await raven.run("Go.")).error_kind == "cap"
    assert report()["total"]["uncounted_calls"] == len(model.requests) == 1


async def test_a_rehearsal_is_neither_capped_nor_recorded(spender, home):
    async with spender(Billed("a"), services={REHEARSAL: True}, max_tokens_per_day=0) as raven:
        assert (await raven.run("Go.")).text == "a"
    assert not (home / "usage").exists()
    assert "No calls are recorded yet" in shown()
    assert "Recording is off" in shown()


async def test_the_judge_is_background_work_in_the_judged_session(spender):
    async with spender(Billed("a", "completed"), "evals") as raven:
        await raven.run("Go.", session="s")
    assert column("purpose", "calls", "-s", "s") == {"main": 1, "judge": 1}
    assert column("origin", "calls") == {"user": 1, "upkeep": 1}


def test_a_suite_and_its_judge_are_priced_and_entered(cli, endpoint, write):
    write("config.toml", "price = {input = 0, output = 1000}\n[plugins.token_wise]")
    suite = write("s.toml", '[[tasks]]\nname = "a"\nprompt = "Go."\nchecks = [{rubric = "Good."}]')
    endpoint.always = chat_answer(True, {"prompt_tokens": 10, "completion_tokens": 1000})
    assert json.loads(cli("eval", "run", suite, "--json").stdout)["variants"][0]["cost"] == 1
    assert column("purpose", "cost") == {"main": 1, "judge": 1}


async def test_side_calls_at_once_are_each_entered_once(spender):
    async with spender(Billed(*"abc"), max_dollars_per_day=3) as raven:
        turn = Turn(raven, raven.request(""))
        asked = await raven.models.request("judge", turn, messages=(Message("user", "?"),))
        await asyncio.gather(*(raven.models.ask(asked, turn) for _ in range(3)))
    assert column("purpose", "cost") == {"judge": 3}


async def test_usage_in_chat_shows_the_day_only_to_the_owner(spender):
    async with spender(Billed("a", "b"), max_dollars_per_day=4) as raven:
        await raven.run("Go.", session="s")
        await raven.run("Go.")
        text = (await raven.run("/usage", session="s")).text
        guests = (await raven.run("/usage", session="s", actor=Actor(role="guest"))).text
    for part in ("This session: $1.00", "Today: $2.00", "$2.00 of $4.00 (50%)"):
        assert part in text
    assert guests == text.splitlines()[0]


async def test_periods(spender, clock):
    async with spender(Billed(*"abc")) as raven:
        for _ in range(3):
            await raven.run("Go.")
            clock.time += timedelta(days=1)

    def calls(*arguments):
        return json.loads(shown("--json", *arguments))["total"]["calls"]

    assert calls("--since", "2026-01-02") == calls("--until", "2026-01-02") == 2
    assert calls("--days", "1", "--until", "2026-01-03") == 1
    assert "--all shows" in shown("--until", "2025-01-01")
    assert "is after" in shown("--since", "2026-01-02", "--until", "2026-01-01")
    assert "more sessions" in shown("--all", "--top", "1")


async def test_a_backup_taken_while_raven_runs_holds_the_calls(spender, cli, tmp_path, monkeypatch):
    async with spender(Billed("a")) as raven:
        await raven.run("Go.")
        assert cli("backup", archive := tmp_path / "saved.tar.gz").returncode == 0
    monkeypatch.setenv("RAVEN_HOME", str(tmp_path / "other"))
    assert cli("restore", archive).returncode == 0
    assert report()["total"]["cost"] == 1


async def test_calls_do_not_wait_for_their_prices_for_ever(spender, home, monkeypatch):
    monkeypatch.setattr("raven_token_wise.spending.books.PRICE_EVERY", 2)
    async with spender(Billed("a", "b"), price=None) as raven:
        await raven.run("Go.")
        await raven.run("Go.")
    with closing(sqlite3.connect(home / "usage/ledger.db")) as db:
        assert db.execute("SELECT count(cost) FROM calls").fetchone() == (2,)
