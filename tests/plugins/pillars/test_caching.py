import json
import subprocess
import sys
from dataclasses import replace
from itertools import count, pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest

from raven_kernel import Decision, Message, Turn, hookimpl, tool
from raven_kernel.testing import call
from support.billing import BillingEndpoint, results_in, tool_use
from support.endpoint import whole

BENCHMARK = Path(__file__).parents[3] / "benchmarks/cache/run.py"
LONG = "word " * 1500


def plugin(name, **hooks):
    return SimpleNamespace(name=name, **{hook: hookimpl(f) for hook, f in hooks.items()})


@pytest.fixture
def billed(raven):
    with BillingEndpoint(now=raven.clock.now) as endpoint:
        raven.use("token_wise")
        raven.settings |= {"model": "anthropic/claude-sonnet-4-6", "base_url": endpoint.root}
        yield endpoint
        assert not endpoint.refusals


@pytest.fixture(params=["one process", "a process a turn"])
def talk(request, raven):
    """Runs some turns, and returns the remarks and notices that they caused."""
    raven.use("token_wise").use("instructions").use("files")
    numbers = count()

    def talk(turns=1, text=LONG):
        raven.events.clear()
        for _ in range(turns):
            raven.run(f"{next(numbers)} {text}", "Yes.")
            if request.param != "one process":
                raven.restart()
        told = [e for e in raven.events if "cached prefix" in getattr(e, "text", "")]
        return [[e.text for e in told if e.type == kind] for kind in ("remark", "notice")]

    return talk


def test_a_wide_step_and_the_next_turn_read_all_that_went_before(raven, billed):
    wide = [tool_use("glob", pattern=f"{n}.txt") for n in range(15)]
    billed.answer = lambda body: "Done." if results_in(body) else wide
    raven.use("files").run(LONG)
    raven.run("Again.")
    sizes = [bill.tokens for bill in billed.bills]
    assert [bill.read for bill in billed.bills] == [0, *sizes[:3]]


@pytest.mark.parametrize(("ttl", "hits"), [("5m", False), ("1h", True)])
def test_only_the_hour_outlasts_a_pause(raven, billed, ttl, hits):
    raven.use("token_wise", ttl=ttl).run(LONG)
    raven.advance(minutes=20)
    raven.run("Back.")
    first, second = billed.bills
    assert first.written[ttl] == first.tokens
    assert second.read == (first.tokens if hits else 0)


def test_caching_can_be_turned_off(raven, billed):
    raven.use("token_wise", cache=False).run(LONG)
    assert billed.bills[0].marks == ()


def test_a_tail_for_one_call_is_not_written_and_breaks_nothing(raven, billed):
    numbers = count()

    def remind(request):
        tail = Message("user", f"Reminder {next(numbers)}")
        return replace(request, messages=(*request.messages, tail))

    raven.use(plugin("reminder", before_model_call=remind)).run(LONG)
    raven.run("More.")
    first, second = billed.bills
    assert first.uncached > 0
    assert second.read == first.written["5m"] == first.tokens - first.uncached
    assert not [event for event in raven.events if event.type == "remark"]


def test_a_side_loop_is_cached_briefly_and_a_single_question_not_at_all(raven, billed):
    @tool
    def peek() -> str:
        """Look."""

    async def ask(purpose, *messages, tools=()):
        turn = Turn(app, app.request("", session="side"))
        fields = {"system": LONG, "messages": messages, "tools": tools}
        await app.models.ask(await app.models.request(purpose, turn, **fields), turn)

    app, question = raven.use("token_wise", ttl="1h").app, Message("user", "Well?")
    raven.wait(ask("judge", question))
    listing, step = Message("user", LONG), (Message("assistant", "So."), question)
    for steps in range(3):
        raven.wait(ask("curator", listing, *step * steps, tools=(peek.build(),)))
    judge, first, second, third = billed.bills
    assert judge.marks == ()
    assert second.read == first.written["5m"] < 0.6 * first.tokens, "the listing is not written"
    assert third.read == second.tokens


def test_the_key_holds_for_a_session_and_differs_between_sessions(raven):
    raven.use("token_wise")
    for session in ("a", "a", "b"):
        raven.run("Hi", "Yes.", session=session)
        raven.restart()
    first, second, other = (request.caching.key for request in raven.model.requests)
    assert first == second != other


def test_time_totals_and_the_order_of_registration_leave_the_prefix_alone(raven, endpoint):
    """Servers that reconnect register their tools in whatever order they answer."""
    made = [tool(name=f"mcp_{name}_find")(find) for name in ("mail", "wiki", "calendar")]
    usage = {"prompt_tokens": 2000, "completion_tokens": 9}
    choice = {"message": {"content": "Yes."}, "finish_reason": "stop"}
    endpoint.always = whole({"choices": [choice], "usage": usage})
    raven.use("token_wise").use("instructions")
    raven.use(plugin("servers", register_tools=lambda: made))
    raven.settings |= {"model": "openai/test", "base_url": endpoint.url}
    raven.run("One")
    raven.advance(minutes=2)
    raven.restart()
    made.reverse()
    raven.run("Two")
    first, second = (request.raw for request in endpoint.requests)
    assert b"mcp_wiki_find" in first
    assert second.startswith(shared := first.removesuffix(b"]}"))
    assert b"09:02" in second[len(shared) :]


def find() -> str:
    """Find something."""


def test_a_steady_session_reports_nothing_and_is_noted_once(raven, talk):
    assert talk(4) == [[], []]
    logs = b"".join(path.read_bytes() for path in (raven.home / "sessions").rglob("*.jsonl"))
    assert logs.count(b'"token_wise"') == 1


def test_changing_instructions_are_blamed_each_time_and_noticed_once(raven, talk):
    numbers = count()
    raven.use(plugin("clock", add_instructions=lambda: f"It is {next(numbers)}."))
    remarks, notices = talk(5)
    assert len(remarks) == 4
    assert remarks[0].startswith("The plugin clock broke the cached prefix in the system text")
    assert 2500 < int(remarks[0].split("about ")[1].split()[0].replace(",", "")) < 3500
    assert len(notices) == 1
    assert "--without clock" in notices[0]


def test_one_edit_to_the_instructions_interrupts_nobody(raven, talk):
    talk(2)
    (raven.workspace / "AGENTS.md").write_text("Be brief.")
    [remark], notices = talk(2)
    assert "The plugin instructions" in remark
    assert not notices


def test_a_hook_that_rewrites_the_system_text_is_blamed_and_a_steady_one_is_not(raven, talk):
    def adding(text):
        return lambda request: replace(request, system=f"{request.system} {text()}")

    raven.use(plugin("steady", before_model_call=adding(lambda: "Always.")))
    raven.use(plugin("restless", before_model_call=adding(count().__next__)))
    raven.use(plugin("later", before_model_call=adding(lambda: "Too.")))
    [remark], _ = talk(2)
    assert remark.startswith("The plugin restless broke")


def test_a_new_tool_is_traced_to_its_plugin(raven, talk):
    talk()
    raven.use(plugin("finder", register_tools=lambda: [tool(load="always")(find)]))
    [remark], _ = talk(2)
    assert remark.startswith("The plugin finder broke the cached prefix in the tools (find)")


def test_a_hook_that_picks_tools_is_blamed_and_not_their_owner(raven, talk):
    numbers = count()

    def pick(tools):
        return Decision(tools=tools[:2]) if next(numbers) % 2 else None

    raven.use(plugin("picker", before_iteration=pick))
    remarks, notices = talk(3)
    assert [remark.split(" broke")[0] for remark in remarks] == ["The plugin picker"] * 2
    assert len(notices) == 1


def test_a_change_of_model_is_only_remarked(raven, talk):
    talk()
    raven.settings["model"] = "scripted/other"
    raven.restart()
    [remark], notices = talk(2)
    assert "from scripted/default to scripted/other" in remark
    assert not notices


@pytest.mark.parametrize(("hook", "noticed"), [("before_model_call", 1), ("fit_history", 0)])
def test_a_sliding_window_is_a_fault_unless_cutting_is_the_hooks_job(raven, talk, hook, noticed):
    def slide(request):
        return replace(request, messages=request.messages[-3:])

    raven.use(plugin("slider", **{hook: slide}))
    remarks, notices = talk(5)
    assert len(remarks) == 3
    assert all("slider broke the cached prefix at message 1:" in each for each in remarks)
    assert len(notices) == noticed


def test_the_kernels_cuts_are_remarked_when_they_happen_and_only_then(raven, talk):
    raven.settings["context_window"] = 16_000
    remarks, notices = talk(14, "word " * 800)
    sent = [request.messages for request in raven.model.requests]
    cuts = sum(now[: len(was)] != was for was, now in pairwise(sent))
    assert 0 < len(remarks) == cuts < 5
    assert all(remark.startswith("The kernel's window fit") for remark in remarks)
    assert not notices


def test_a_rewrite_in_the_middle_of_a_turn_is_placed(raven):
    def shorten_old(request):
        *old, new = request.messages
        short = (replace(each, text="gone") if each.role == "tool" else each for each in old)
        return replace(request, messages=(*short, new))

    raven.use("token_wise").use(plugin("pruner", before_model_call=shorten_old))
    raven.run("Go", call("glob", pattern="a"), call("glob", pattern="b"), "Done.")
    [remark] = [event.text for event in raven.events if event.type == "remark"]
    assert remark.startswith("The plugin pruner broke the cached prefix at message 3:")


def test_a_mixed_session_costs_within_a_twentieth_of_the_least():
    command = [sys.executable, BENCHMARK, "--only", "mixed", "--json"]
    [row] = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert row["least"] <= row["cost"] <= 1.05 * row["least"] < row["uncached"] / 4
