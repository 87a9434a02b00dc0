import json

import pytest

from raven_kernel import Image, ModelError, tool
from raven_kernel.testing import ScriptedModel, call, say
from support.checks import assert_valid_chat
from support.endpoint import Answer, calls, part, refusal, says, uses
from support.plugins import toolbox, transcript

PICTURE = Image("image/png", "AAAA")
OVERFLOW = ModelError("overflow", "too long")


@pytest.fixture
def fallback(second_endpoint, write, monkeypatch):
    monkeypatch.setenv("RAVEN_API_KEY", "primary-key")
    monkeypatch.setenv("SPARE_KEY", "spare-key")
    write(
        "config.toml",
        f"""
        context_window = 200000
        [[fallbacks]]
        model = "openai/spare"
        base_url = "{second_endpoint.url}"
        api_key = "${{SPARE_KEY}}"
        context_window = 32000
        """,
    )
    return second_endpoint


@tool(read_only=True)
async def produce(size: int, sign: str = "x") -> str:
    """Give that much text."""
    return f"START{sign * size}END"


@tool(read_only=True)
async def photo() -> Image:
    """Take a photo."""
    return PICTURE


def tokens(request):
    """As a tokenizer that is less thrifty than most would count them."""
    return len(request.raw) / 3


async def test_retries_back_off_and_honour_retry_after(make_raven, endpoint, clock):
    endpoint.will(refusal(500), refusal(503), refusal(429, Retry_After="30"), says("ok"))
    async with make_raven() as raven:
        assert (await raven.run("x")).text == "ok"
    first, second, third = clock.slept
    assert (0.5 <= first < 1 <= second < 2, third) == (True, 30)


async def test_a_kept_connection_that_was_closed_costs_no_wait(make_raven, endpoint, clock):
    def hang_up(request):
        raise ConnectionResetError

    endpoint.will(says("one"), hang_up, says("two"))
    async with make_raven() as raven:
        assert [(await raven.run("x")).text for _ in range(2)] == ["one", "two"]
    assert clock.slept == []


async def test_a_wait_of_hours_is_reported_and_not_sat_out(make_raven, endpoint, clock):
    endpoint.will(refusal(429, Retry_After="7200"))
    async with make_raven() as raven:
        assert "wait of 7200 s" in (await raven.run("x")).error
    assert clock.slept == []


@pytest.mark.parametrize("status", [400, 401, 402, 404])
async def test_what_cannot_get_better_is_not_retried(make_raven, endpoint, status):
    endpoint.always = refusal(status)
    async with make_raven() as raven:
        assert (await raven.run("x")).status == "failed"
    assert len(endpoint.requests) == 1


async def test_the_fallback_gets_its_own_name_and_key(make_raven, endpoint, fallback):
    endpoint.will(Answer(b"", delay=5))
    endpoint.always, fallback.always = refusal(429), says("spare")
    async with make_raven(settings={"timeout_seconds": 1}) as raven:
        assert (await raven.run("x")).text == "spare"
    assert len(endpoint.requests) == 4
    (request,) = fallback.requests
    assert (request.body["model"], request.headers["authorization"]) == (
        "spare",
        "Bearer spare-key",
    )
    assert "primary-key" not in f"{request.headers}{request.raw}"


async def test_when_all_fail_the_message_says_rate_limit(make_raven, endpoint, fallback):
    endpoint.always = fallback.always = refusal(429)
    async with make_raven() as raven:
        reply = await raven.run("x")
    assert reply.error_kind == "rate_limit"
    assert reply.error.count("hit a rate limit") == 2
    assert "credentials" not in reply.error


async def test_a_failed_model_rests_for_a_minute(make_raven, endpoint, fallback, clock):
    endpoint.will(*[refusal(500)] * 4)
    endpoint.always, fallback.always = says("primary"), says("spare")
    async with make_raven() as raven:
        assert [(await raven.run("x")).text for _ in range(2)] == ["spare", "spare"]
        await clock.sleep(61)
        assert (await raven.run("x")).text == "primary"


async def test_a_malformed_request_rests_nobody(make_raven, endpoint, fallback):
    endpoint.will(refusal(400), says("primary"))
    async with make_raven() as raven:
        assert (await raven.run("x")).error_kind == "bad_request"
        assert (await raven.run("y")).text == "primary"
    assert fallback.requests == []


async def test_the_request_is_cut_to_the_fallbacks_window(make_raven, endpoint, fallback):
    endpoint.will(*[says("noted")] * 12)
    endpoint.always = refusal(503)
    fallback.will(says("spare"))
    async with make_raven() as raven:
        for number in range(12):
            await raven.run(f"part {number} " + "word " * 4000, session="s")
        assert (await raven.run("the question", session="s")).text == "spare"
    assert len(endpoint.requests[-1].raw) / 4 > 60_000
    assert 10_000 < tokens(fallback.requests[0]) < 32_000
    assert fallback.requests[0].messages[-1]["content"].startswith("the question")


@pytest.mark.parametrize(
    ("sizes", "sign"), [([2_000_000], "x"), ([40_000] * 6, "x"), ([40_000] * 6, "字")]
)
async def test_huge_results_fit_and_say_what_is_missing(make_raven, endpoint, sizes, sign):
    parts = (
        part("produce", {"size": size, "sign": sign}, f"c{n}", n) for n, size in enumerate(sizes)
    )
    endpoint.will(says("noted"), calls(*parts), says("done"))
    async with make_raven(None, toolbox(produce), settings={"context_window": 32000}) as raven:
        await raven.run("remember the kiwi", session="s")
        assert (await raven.run("produce", session="s")).text == "done"
    request = endpoint.requests[-1]
    assert tokens(request) < 32_000
    assert_valid_chat(request.messages)
    assert len(request.results) == len(sizes)
    for result in request.results:
        assert result.startswith(f"START{sign * 1000}")
        assert "characters left out" in result
        assert "END\n[The full result is in" in result
    assert "remember the kiwi" in json.dumps(request.messages)


async def test_a_window_that_the_error_names_is_used_from_then_on(make_raven, endpoint):
    def answer(request):
        if len(request.raw) / 4 > 8192:
            return refusal(400, "This model's maximum context length is 8192 tokens.")
        return says("ok") if request.results else uses("produce", size=29_000, sign="y\n")

    endpoint.always = answer
    async with make_raven(None, toolbox(produce)) as raven:
        assert (await raven.run("x")).text == "ok"
        assert len(endpoint.requests) == 3
        assert (await raven.run("in another session")).text == "ok"
        assert len(endpoint.requests) == 5


async def test_overflows_are_retried_a_bounded_number_of_times(make_raven):
    model = ScriptedModel(*[say("noted")] * 20, *[OVERFLOW] * 10)
    async with make_raven(model) as raven:
        for _ in range(20):
            await raven.run("word " * 500, session="s")
        assert (await raven.run("the question", session="s")).error_kind == "overflow"
    attempts = model.requests[20:]
    sizes = [len(transcript(request)) for request in attempts]
    assert (len(set(sizes)), sizes) == (4, sorted(sizes, reverse=True))
    assert {request.messages[-1].text for request in attempts} == {"the question"}


async def test_a_request_too_large_by_itself_does_not_cost_later_turns_their_window(make_raven):
    model = ScriptedModel(say("noted"), OVERFLOW, say("ok"))
    async with make_raven(model, settings={"context_window": 8000}) as raven:
        await raven.run("remember the kiwi", session="s")
        assert (await raven.run("word " * 50_000, session="s")).error_kind == "overflow"
        assert (await raven.run("hello", session="s")).text == "ok"
    assert len(transcript(model.requests[-1])) < 24_000
    assert "remember the kiwi" in transcript(model.requests[-1])


async def test_a_model_that_cannot_see_goes_on_without_a_tools_image(make_raven, notices):
    model = ScriptedModel(call("photo"), ModelError("image", "no"), say("{result}"), say("next"))
    async with make_raven(model, toolbox(photo)) as raven:
        assert (await raven.run("x", session="s")).text == "[image left out]"
        await raven.run("y", session="s")
    assert not any(each.images for each in model.requests[-1].messages)
    assert "refused an image" in notices()


async def test_a_refused_attachment_fails_its_turn_and_not_the_session(make_raven):
    blind = ModelError("image", "no")
    model = ScriptedModel(blind, blind, say("ok"))
    async with make_raven(model) as raven:
        assert (
            await raven.run("what is it?", session="s", images=(PICTURE,))
        ).error_kind == "image"
    async with make_raven(model) as raven:
        assert (await raven.run("never mind", session="s")).text == "ok"


async def test_instructions_that_crowd_the_window_are_pointed_out(make_raven, workspace, notices):
    (workspace / "AGENTS.md").write_text("Be brief. " * 1900)
    model = ScriptedModel(say("noted"), say("ok"))
    async with make_raven(model, settings={"context_window": 8192}) as raven:
        await raven.run("remember the kiwi", session="s")
        await raven.run("what fruit?", session="s")
    assert "kiwi" in transcript(model.requests[1])
    assert notices().count("Shorten AGENTS.md") == 1


def test_no_model_and_an_unknown_provider_are_configuration_errors(cli):
    done = cli("run", "hi")
    assert (done.returncode, "No model is set" in done.stderr) == (2, True)
    done = cli("run", "-m", "opnai/x", "--without", "litellm", "hi")
    assert (done.returncode, "Did you mean 'openai'?" in done.stderr) == (2, True)
    done = cli("run", "-m", "llama3", "hi")
    assert (done.returncode, "PROVIDER/MODEL" in done.stderr) == (2, True)
