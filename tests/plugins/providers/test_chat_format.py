"""The ways in which chat-completions servers differ."""

import pytest

from plugins.providers.formats import CHAT, LITELLM
from support.endpoint import calls, chunk, events, part, refusal, says, whole

both_ways = pytest.mark.parametrize("wire", [CHAT, LITELLM], ids=["direct", "litellm"])


@both_ways
async def test_calls_that_share_an_index_stay_apart(wire, ask, endpoint):
    parts = [part("look", {"path": f"{n}.md"}, id=f"id_{n}", index=0) for n in "abc"]
    endpoint.will(calls(*parts), says("ok"))
    await ask(wire)
    assert wire.exchanges(endpoint.requests[1]) == [
        (f"id_{n}", {"path": f"{n}.md"}, f"seen {n}.md") for n in "abc"
    ]


@pytest.mark.parametrize("streamed", [True, False])
async def test_calls_that_share_both_id_and_index_both_run(ask, endpoint, streamed):
    parts = [part("look", {"path": "a.md"}), part("look", {"path": "b.md"})]
    message = {"content": None, "tool_calls": parts}
    endpoint.will(calls(*parts) if streamed else whole({"choices": [{"message": message}]}))
    endpoint.will(says("ok"))
    await ask()
    results = [result for _, _, result in CHAT.exchanges(endpoint.requests[1])]
    assert results == ["seen a.md", "seen b.md"]


@both_ways
async def test_reasoning_goes_back_unchanged_also_after_a_restart(wire, ask, endpoint):
    endpoint.will(
        calls(part("look", {"path": "a.md"}), reasoning_content="plan"),
        calls(part("look", {"path": "b.md"}, id="call_2"), reasoning_content=""),
        says("done"),
        says("again"),
    )
    assert [(await ask(wire)).text for _ in range(2)] == ["done", "again"]
    for request in endpoint.requests[2:]:
        sent = [each["reasoning_content"] for each in request.messages if "tool_calls" in each]
        assert sent == ["plan", ""]


async def test_reasoning_goes_back_in_the_field_that_held_it(ask, endpoint):
    endpoint.will(says("one", reasoning_content="", reasoning="plan"), says("two"))
    await ask()
    await ask()
    assert endpoint.requests[1].messages[-2] == {
        "role": "assistant",
        "content": "one",
        "reasoning": "plan",
    }


async def test_streamed_reasoning_details_go_back_whole(ask, endpoint):
    text = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "data": "xyz", "index": 1}
    fragments = [text | {"text": "pl"}, text | {"text": "an"}, text | {"signature": "s"}, sealed]
    chunks = [chunk(reasoning_details=[fragment]) for fragment in fragments]
    endpoint.will(events(*chunks, chunk("stop", content="one")), says("two"))
    await ask()
    await ask()
    sent = endpoint.requests[1].messages[-2]["reasoning_details"]
    assert sent == [text | {"text": "plan", "signature": "s"}, sealed]


@both_ways
async def test_think_tags_are_reasoning_and_not_the_answer(wire, ask, endpoint):
    pieces = ["<thi", "nk>pl", "an</th", "ink>\n\nUse <think> tags."]
    endpoint.will(events(*(chunk(content=piece) for piece in pieces), chunk("stop")), says("ok"))
    assert (await ask(wire)).text == "Use <think> tags."
    await ask(wire)
    assert endpoint.requests[1].messages[-2]["content"] == "<think>plan</think>Use <think> tags."


@both_ways
@pytest.mark.parametrize("reason", ["error", "network_error", "insufficient_system_resource"])
async def test_a_finish_reason_that_means_failure_is_one(wire, ask, endpoint, reason):
    endpoint.always = says("The answer is", finish=reason)
    reply = await ask(wire)
    assert (reply.status, reply.error_kind) == ("failed", "incomplete")


async def test_garbage_after_the_finish_reason_costs_no_second_request(ask, endpoint):
    endpoint.will(events(chunk("stop", content="ok"), '{"usage": {"prompt'))
    assert (await ask()).text == "ok"
    assert len(endpoint.requests) == 1


async def test_a_redirect_is_reported_and_not_followed(ask, endpoint, second_endpoint):
    endpoint.will(refusal(307, Location=second_endpoint.url))
    assert f"redirects to {second_endpoint.url}" in (await ask()).error
    assert not second_endpoint.requests


async def test_waits_for_a_delay_that_is_given_in_the_body(ask, endpoint, clock):
    error = {"code": 429, "message": "quota", "details": [{"retryDelay": "37s"}]}
    endpoint.will(whole([{"error": error}], 429), says("ok"))
    await ask()
    assert clock.slept == [37]
